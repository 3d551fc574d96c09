"""One task for every surface to go through, with a steer, an approval, a cancel and a restart."""

import threading

from support.daemon import of
from support.model_server import Say


class Task:
    """`Begin` is held until it is steered, and then needs an approval. `Ramble` and `Finish` stall in mid-reply."""

    def __init__(self, server):
        self.steered, self._stalled = threading.Event(), False
        server.script = self._reply

    def _reply(self, seen):
        match seen.user_texts[-1], seen.results_since_user:
            case "Begin", 0:
                calls = [("write", {"file_path": "notes.txt", "content": "one\n"})]
                return Say("Starting.", reasoning="A plan.", calls=calls, hold=self.steered)
            case "Count too", 0:
                return Say(calls=[("bash", {"command": "wc -l notes.txt | tee -a counts", "escalate": "To count."})])
            case "Count too", 1:
                return Say(chunks=["It has ", "one line."])
            case "Finish", 0 if self._stalled:
                return Say("Finished.")
        self._stalled = seen.user_texts[-1] == "Finish"
        return Say("And so", hold=threading.Event())

    def check(self, workspace, events, restarted=True):
        assert (workspace / "counts").read_text() == "1 notes.txt\n"
        assert [it["seq"] for it in events] == list(range(1, len(events) + 1))
        assert [it["mode"] for it in of(events, "inbox/add")][:3] == ["queue", "steer", "queue"]
        assert [it["allow"] for it in of(events, "approval/answered")] == [True]
        assert [it["reason"] for it in of(events, "turn/end")] == ["completed", "cancelled", *["completed"] * restarted]
        assert len(of(events, "turn/resume")) == restarted
