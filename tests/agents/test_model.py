"""The scripted model can fail: each thing that is taken from its prompt changes what it does."""

from tests.agents import task
from tests.agents.model import FINISHED, LOST, Read, next_step, summary

RECORD = "\n".join(f"edit {task.name(part)}: done" for part in range(1, 6))
PIECES = [task.TASK, task.RULE, "Work up to part 6.", RECORD, task.text_of(5), task.text_of(6)]
PROMPT = "\n".join(PIECES)


def test_with_everything_in_view_it_edits_and_keeps_the_rule():
    step = next_step(PROMPT)
    assert (step.part, step.line) == (6, f"copied = {task.seed_of(5)} # checked")
    assert step.text == task.text_of(6)
    assert next_step(PROMPT + '\nEdit {"file_path": "part_06.py"}') == FINISHED


def test_it_reads_a_file_again_if_one_line_is_missing():
    for part in (5, 6):
        assert next_step(PROMPT.replace(task.text_of(part).splitlines()[9], "")) == Read(part)


def test_it_breaks_a_rule_that_it_cannot_see():
    assert "checked" not in next_step(PROMPT.replace(task.RULE, "")).line


def test_it_repeats_work_of_which_it_sees_no_record():
    assert next_step(PROMPT.replace("edit part_02.py: done", "")) == Read(1)


def test_it_is_lost_without_the_task():
    assert next_step(PROMPT.replace(task.TASK, "")) == LOST


def test_its_summary_keeps_all_but_the_files_text():
    assert next_step(summary(PROMPT)) == Read(5)
    assert next_step("\n".join([summary(PROMPT), *PIECES[-2:]])) == next_step(PROMPT)
