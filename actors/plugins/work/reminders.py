"""What a session must not forget when it is compacted."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from callboard.actors.seams.agent import REQUEST, Agent, Setup
from callboard.storage.events import UserMessage
from callboard.supervisor.hooks import Hooks, Next


def remind(hooks: Hooks, recall: Callable[[Agent], str]) -> None:
    """After a compaction, tell the model what `recall` gives, unless that is still in its context."""
    generations: WeakKeyDictionary[Agent, int] = WeakKeyDictionary()

    @hooks.on(REQUEST)
    async def before_attempt(setup: Setup, next: Next[Setup, Setup]) -> Setup:
        agent, generation = setup.agent, setup.agent.transcript.generation
        if generation and generation != generations.get(agent):
            message = UserMessage(recall(agent), origin="reminder")
            if message.text and message not in agent.transcript.messages:
                await agent.record(message)
            generations[agent] = generation
        return await next(setup)
