"""Which files a call changes, and whether it can harmlessly be made again."""

import pytest

from skein_proxy.trim.actions import Act, action_of

WRITER = "open('src/a.py', 'w').write(text)"


def bash(command):
    return action_of("bash", [("command", command)])


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("echo node_modules >> .gitignore", [".gitignore"]),
        ("echo 'A=1' > .env && cat .env", [".env"]),
        ("sed -i.bak 's/a/b/' Makefile", ["Makefile"]),
        ("grep -l x *.py | xargs sed -i 's/old.py/new.py/g' a.py", ["a.py"]),
        ("cat <<'EOF' | tee -a notes.md\nit's > other.md\nEOF", ["notes.md"]),
        ("bash -lc 'pytest > out.log 2>&1'", ["out.log"]),
        ("rm -f a.py b.py", ["a.py", "b.py"]),
        ("git mv a.py b.py", ["a.py", "b.py"]),
        ("cp a.py b.py", ["b.py"]),
        ("git restore src/a.py", ["src/a.py"]),
        (f'python3 -c "{WRITER}"', ["src/a.py"]),
        (f"cat > fix.py <<'EOF'\n{WRITER}\nEOF\npython fix.py", ["fix.py", "src/a.py"]),
        ("apply_patch <<'EOF'\n*** Update File: a.py\n*** Move to: b.py\nEOF", ["a.py", "b.py"]),
        ("# Let's write a -> b.py\nsed 's/a/b/' -i a.py && ruff format --check .", ["a.py"]),
        ("cd web && perl -0pi -e 's/a/b/' a.py", ["web/a.py"]),
        ("cat > 'app/[id]/my page.tsx' <<EOF\nx\nEOF", ["app/[id]/my page.tsx"]),
        ("(Get-Content a.py) -replace '3','6' | Set-Content src\\a.py", ["src\\a.py"]),
        ("cp a.py /tmp/backup/", []),
        ("git checkout -b fix && git restore --staged a.py", []),
        ("pip install 'requests>2.28' 2>/dev/null", []),
        ("grep '<title>index.html' a.txt", []),
        ("grep -n writeFile src/a.js", []),
        ('git commit -m "Use writeFile in a.js"', []),
        ("git apply --check <<'EOF'\n--- a/a.py\n+++ b/a.py\n-x = 1\n+x = 2\nEOF", []),
    ],
)
def test_the_files_that_a_command_changes(command, paths):
    assert [change.path for change in bash(command).changes] == paths


@pytest.mark.parametrize(
    ("words", "paths"),
    [(["rg", "-n", "=> res.json", "src"], []), (["bash", "-lc", "echo 'x' > a.py"], ["a.py"])],
)
def test_a_command_that_is_a_list_keeps_its_words_apart(words, paths):
    action = action_of("shell", [("command", word) for word in words])
    assert [change.path for change in action.changes] == paths


def test_one_call_may_edit_several_files():
    edits = [[("filePath", path), ("old", "x"), ("new", "y")] for path in ("a.py", "b.py")]
    assert action_of("multi_replace", edits[0] + edits[1]).files == ["a.py", "b.py"]


def test_each_here_document_goes_to_its_own_file():
    changes = bash("cat > a.py <<EOF\nA = 1\nEOF\ncat <<EOF > b.py\nB = 2\nEOF").changes
    assert {change.path: change.new for change in changes} == {"a.py": "A = 1", "b.py": "B = 2"}


def test_a_script_is_not_taken_for_the_output_that_it_gives():
    (change,) = bash("python - <<EOF > out.txt\nprint(1)\nEOF").changes
    assert (change.path, change.new) == ("out.txt", "")


@pytest.mark.parametrize(
    ("command", "only_looks"),
    [
        ('grep -rn "a\\|\\"b" src | head -30', True),
        ("cd src && awk 'NR>50' a.py 2>/dev/null", True),
        ('cat "$(go env GOMODCACHE)/a.go"', True),
        ("bash -lc 'sed -n 1,9p a.py'", True),
        ("find . -name '*.pyc' -print -delete", False),
        ("find . -name '*.orig' -exec rm {} +", False),
        ("sed -i s/a/b/ script && cat script", False),
        ('echo "$(./migrate.sh)"', False),
        ("cat schema.sql & ./deploy", False),
        ("cat a > b", False),
    ],
)
def test_only_a_command_that_changes_nothing_is_a_read(command, only_looks):
    assert (bash(command).act is Act.READ) == only_looks


def test_a_request_that_sends_something_is_not_a_read():
    acts = [action_of("fetch", [("url", "x"), ("method", verb)]).act for verb in ("GET", "post")]
    assert acts == [Act.READ, Act.OTHER]


@pytest.mark.parametrize(
    ("name", "arguments", "is_change"),
    [
        ("create_file", {"path": "a.py", "content": "x = 1"}, True),
        ("str_replace_based_edit_tool", {"path": "a.py", "file_text": "x = 1"}, True),
        ("search_and_replace", {"path": "a.py", "search": "x", "replace": "y"}, True),
        ("create_review_comment", {"path": "a.py", "content": "nit: rename"}, False),
        ("search_files", {"path": "src", "search": "x", "newer_than": "1d"}, False),
    ],
)
def test_a_path_beside_a_text_does_not_make_a_call_an_edit(name, arguments, is_change):
    assert bool(action_of(name, list(arguments.items())).changes) == is_change
