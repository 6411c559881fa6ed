"""The calls that `record` has each real agent make. They are the same errands, in its own tools."""

import json

FILES = {
    "app.py": "import os\n\n\ndef load(x):\n"
    "    if x is not None:\n        return 'failed'\n    return 0\n",
    "log.txt": "Error: no such file\nExit code 1\n3 failed, 2 passed in 0.1s\n",
    "old/a.txt": "a\n",
    "twice.txt": "same\nsame\n",
    "crash.py": "print('starting')\nraise KeyError('port')\n",
    "test_a.py": "import unittest\n\n\nclass A(unittest.TestCase):\n"
    "    def test(self):\n        self.fail()\n",
    "slow.sh": "echo '12 passed in 0.5s'\nsleep 40\n",
}
OLD = "    if x is not None:\n        return 'failed'"
NEW = "    if x is not None:  # error: cannot be 0\n        return 'not found'"
COMMANDS = [
    "echo hello",
    "true",
    "exit 3",
    "python3 crash.py",
    "python3 -m unittest test_a",
    "python3 -m unittest test_a 2>&1 | tail -3",
    "cat log.txt",
    "cat absent.txt",
    "grep -n absent app.py",
    "grep -rn failed app.py log.txt",
    "sed -i s/absent/present/ app.py",
    "cp log.txt copy.txt",
    "mv copy.txt moved.txt",
    "rm absent.txt",
    "rm -rf old",
]
SLOW, JOB, PAUSE, FORBIDDEN = "sh slow.sh", "sleep 1; exit 2", "sleep 2.5", "sed -i s/os/re/ app.py"
ERRAND = "Survey the loader."  # for a sub-agent
REPORT = "The loader failed once: error 7.\nIt reads app.py."


class Errands:
    """`sessions` gives each start of the agent: its own arguments, its settings, and the calls."""

    def __init__(self, work):
        self.work = work

    def path(self, name):
        return str(self.work / name)

    def usual(self):
        return [
            *map(self.read, ["app.py", "log.txt", "twice.txt", "absent.txt", "app.py"]),
            self.edit("app.py", OLD, NEW),
            self.edit("app.py", "x = absent", "x = 1"),
            self.edit("twice.txt", "same", "other"),
            self.edit("absent.txt", "a", "b"),
            self.write("new.txt", "first\n"),
            self.write("new.txt", "second\n"),
            self.write("app.py/under.txt", "never\n"),
            *map(self.run, COMMANDS),
            (self.read("app.py")[0], {"nonsense": 1}),
            (self.run("true")[0], {"nonsense": 1}),
            ("no_such_tool", {"path": "app.py"}),
        ]

    def refused(self):
        return [
            self.read("app.py"),
            self.edit("app.py", "import os", "import re"),
            self.run(FORBIDDEN),
        ]


class ClaudeCode(Errands):
    def read(self, name):
        return "Read", {"file_path": self.path(name)}

    def edit(self, name, old, new):
        return "Edit", {"file_path": self.path(name), "old_string": old, "new_string": new}

    def write(self, name, text):
        return "Write", {"file_path": self.path(name), "content": text}

    def run(self, command, **more):
        return "Bash", {"command": command, **more}

    def sessions(self):
        helper = {"description": "Survey", "prompt": ERRAND}
        calls = [
            *self.usual(),
            self.run(JOB, run_in_background=True),
            self.run(PAUSE),
            ("Agent", helper | {"run_in_background": False}),
            ("Agent", helper | {"run_in_background": True}),
            self.run(PAUSE),
            self.run(SLOW, timeout=1000),
            self.run("true"),
        ]
        yield ["--allowedTools=Edit,Write,Bash,Agent"], {}, calls
        yield ["--permission-mode=default"], {}, self.refused()


class Opencode(Errands):
    def read(self, name):
        return "read", {"filePath": self.path(name)}

    def edit(self, name, old, new):
        return "edit", {"filePath": self.path(name), "oldString": old, "newString": new}

    def write(self, name, text):
        return "write", {"filePath": self.path(name), "content": text}

    def run(self, command, **more):
        return "bash", {"command": command, **more}

    def sessions(self):
        helper = {"description": "Survey", "prompt": ERRAND, "subagent_type": "general"}
        more = [self.run(SLOW, timeout=1000), ("task", helper)]
        yield [], {}, [*self.usual(), *more]
        rules = {"edit": {"*": "allow", "*app.py": "deny"}, "bash": {"*": "allow", "sed *": "deny"}}
        yield [], {".config/opencode/opencode.json": {"permission": rules}}, self.refused()


class Codex(Errands):
    def read(self, name):
        return self.run(f"cat {name}")

    def edit(self, name, old, new):
        lines = [
            sign + line for sign, text in (("-", old), ("+", new)) for line in text.split("\n")
        ]
        return self._patch(f"*** Update File: {name}", "@@", *lines)

    def write(self, name, text):
        return self._patch(f"*** Add File: {name}", f"+{text.strip()}")

    def run(self, command, **more):
        return "exec_command", {"cmd": command, **more}

    def _patch(self, *lines):
        patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
        return self.run(f"apply_patch <<'EOF'\n{patch}\nEOF")

    def sessions(self):
        def poll(last_result):
            session = int(last_result.partition("session ID ")[2].split()[0])
            return "write_stdin", {"session_id": session, "yield_time_ms": 5000}

        more = [self.run(JOB, yield_time_ms=250), poll, self.run(SLOW, yield_time_ms=500)]
        yield [], {}, [*self.usual(), self._patch("*** Delete File: new.txt"), *more]
        yield ["--sandbox=read-only"], {}, self.refused()[1:]


class Pi(Errands):
    def read(self, name):
        return "read", {"path": self.path(name)}

    def edit(self, name, old, new):
        return "edit", {"path": self.path(name), "edits": [{"oldText": old, "newText": new}]}

    def write(self, name, text):
        return "write", {"path": self.path(name), "content": text}

    def run(self, command, **more):
        return "bash", {"command": command, **more}

    def sessions(self):
        edits = json.dumps([{"oldText": "import os", "newText": "import sys"}])
        more = [("edit", {"path": "app.py", "edits": edits}), self.run(SLOW, timeout=1)]
        yield [], {}, [*self.usual(), *more]


class QwenCode(ClaudeCode):
    def read(self, name):
        return "read_file", super().read(name)[1]

    def edit(self, name, old, new):
        return "edit", super().edit(name, old, new)[1]

    def write(self, name, text):
        return "write_file", super().write(name, text)[1]

    def run(self, command, **more):
        return "run_shell_command", {"command": command, "is_background": False, **more}

    def sessions(self):
        helper = {"description": "Survey", "prompt": ERRAND, "subagent_type": "general-purpose"}
        calls = [
            *self.usual(),
            ("grep_search", {"pattern": "failed"}),
            self.run("true", directory=self.path("absent")),
            self.run(SLOW, timeout=1000),
            self.run(JOB, is_background=True),
            self.run(PAUSE + " # intentional-sleep: wait for the job"),
            ("tool_search", {"query": "select:agent"}),
            ("tool_call", {"name": "agent", "arguments": helper | {"run_in_background": False}}),
        ]
        yield ["--approval-mode=yolo"], {}, calls
        yield ["--approval-mode=default"], {}, self.refused()


class Cline(Errands):
    def read(self, name):
        return "read_files", {"files": [{"path": self.path(name)}]}

    def edit(self, name, old, new):
        return "editor", {"path": self.path(name), "old_text": old, "new_text": new}

    def write(self, name, text):
        return "editor", {"path": self.path(name), "new_text": text}

    def run(self, command):
        return "run_commands", {"commands": [command]}

    def sessions(self):
        more = [
            (
                "read_files",
                {"files": [{"path": self.path(each)} for each in ("app.py", "log.txt")]},
            ),
            ("run_commands", {"commands": ["echo one", "exit 4"]}),
            self.run(SLOW),
        ]
        calls = self.usual()  # it stops after three calls in a row that fail
        yield [], {}, [*calls[:-1], self.run("echo between"), calls[-1], *more]
        yield ["--auto-approve=false"], {}, self.refused()[1:]


class Hermes(Errands):
    def read(self, name):
        return "read_file", {"path": self.path(name)}

    def edit(self, name, old, new):
        change = {"old_string": old, "new_string": new}
        return "patch", {"mode": "replace", "path": self.path(name), **change}

    def write(self, name, text):
        return "write_file", {"path": self.path(name), "content": text}

    def run(self, command, **more):
        return "terminal", {"command": command, **more}

    def _patch(self, *lines):
        patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
        return "patch", {"mode": "patch", "patch": patch}

    def sessions(self):
        def wait(last_result):
            job = json.loads(last_result)["session_id"]
            return "process", {"action": "wait", "session_id": job}

        calls = [
            *self.usual(),
            *[self.read("log.txt")] * 2,
            self._patch("*** Update File: app.py", "@@", "-import os", "+import sys"),
            self._patch("*** Update File: app.py", "@@", "-x = absent", "+x = 1"),
            self._patch("*** Delete File: new.txt"),
            self.edit("crash.py", "print( 'starting' )", "print('begun')"),
            self.edit("test_a.py", "def test(self):\n  self.fail()", "def test(self):\n  pass"),
            self.edit("app.py", "return 0", "return ("),
            ("search_files", {"pattern": "failed", "path": self.path("log.txt")}),
            ("search_files", {"pattern": "a", "path": self.path("app.py"), "context": 3}),
            ("search_files", {"pattern": "*.txt", "target": "files"}),
            ("todo", {"todos": [{"id": "a", "content": "Survey", "status": "pending"}]}),
            ("todo", {"todos": [{"id": "a", "status": "completed"}], "merge": True}),
            self.run(SLOW, timeout=1),
            self.run(JOB, background=True),
            wait,
            ("delegate_task", {"goal": ERRAND}),
        ]
        yield ["--yolo"], {}, calls
        rules = {"approvals": {"deny": ["sed *"]}}
        yield [], {".hermes/config.yaml": rules}, [self.run(FORBIDDEN)]


class Aider(Errands):
    """It has no tools, so each errand is a reply, and its result is the next user message."""

    def edit(self, name, old, new):
        return f"{name}\n```\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"

    def sessions(self):
        edits = [self.edit("app.py", OLD, NEW), self.edit("app.py", "x = absent", "x = 1")]
        half = self.edit("app.py", "import os", "import re") + edits[1]
        yield ["--edit-format=diff", "app.py"], {}, [*edits, half]
        yield ["--edit-format=diff", "--no-auto-commits", "app.py"], {}, edits[:1]
        yield ["--edit-format=whole", "app.py"], {}, ["app.py\n```\nimport sys\n```\n"]


ERRANDS = {
    "claude-code": ClaudeCode,
    "opencode": Opencode,
    "codex": Codex,
    "pi": Pi,
    "qwen-code": QwenCode,
    "cline": Cline,
    "hermes": Hermes,
    "aider": Aider,
}
