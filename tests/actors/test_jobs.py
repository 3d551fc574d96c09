import threading

from support.model_server import Say
from support.processes import marker, sleepers, stubborn_tree
from support.runtime import running, soon


def background(command):
    return "bash", {"command": command, "background": True}


async def test_a_job_outlives_its_turn_and_a_cancel_and_its_end_wakes_the_session(tmp_path, server):
    job = background("until [ -e go ]; do sleep 0.01; done; echo built")
    server.script = [Say(calls=[job]), Say("Wait", hold=threading.Event()), Say("It is built.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(permission="full-access"), "Go.")
        await soon(lambda: len(server.requests) == 2)
        await app.sessions.cancel(session)
        assert app.log.summary(session).status == "idle"
        (app.workspace / "go").touch()
        assert (await app.until(session, "turn/end", 2))["reason"] == "completed"
    assert server.requests[2].user_texts[-1].endswith("has ended.\nbuilt")


async def test_jobs_can_be_listed_read_and_killed(tmp_path, server):
    def about(tool, job, **more):
        return f"job_{tool}", {"job": job, **more}

    server.script = [Say(calls=[background(stubborn_tree(mark := marker())), background("sleep 0.1; exit 4")])]
    server.script += [Say(calls=[about("output", "job2", wait_s=20)])]
    server.script += [
        Say(calls=[about("output", "job1"), ("job_list", {}), about("kill", "job1"), about("kill", "job3")])
    ]
    server.script += [Say("Done.")]
    async with running(tmp_path, server) as app:
        await app.turn(session := await app.create(permission="full-access"))
        assert (sleepers(mark), app.log.summary(session).owner) == ([], None)
    waited, read, listed, killed, unknown = server.requests[-1].results[2:]
    assert waited.endswith("[Exit code 4]")
    assert read.endswith("output:\nup\n")
    assert [line.split("]")[0] for line in listed.split("\n")] == ["job1 [running", "job2 [ended, error"]
    assert (killed[:12], unknown[:22]) == ("Killed job1.", "There is no job 'job3'")


async def test_a_run_leaves_no_job_behind_and_the_next_is_told(tmp_path, server):
    server.script = [Say(calls=[background(f"sleep {(mark := marker())}")]), Say("Started."), Say("I see.")]
    async with running(tmp_path, server, owner="run") as app:
        await app.turn(session := await app.create(permission="full-access"))
        await soon(lambda: sleepers(mark))
    assert not sleepers(mark)
    async with running(tmp_path, server, owner="run") as app:
        assert app.log.summary(session).status == "idle"
        await app.turn(session, "And?")
    assert "not running now" in server.requests[2].user_texts[-2]
