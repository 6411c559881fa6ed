import pytest

from skein_proxy.trim.tools import first_paragraph, first_sentence, slimmed


@pytest.mark.parametrize(
    ("text", "paragraph", "sentence"),
    [
        ("\nReads a.py. Be quick.\n\nMore.", "Reads a.py. Be quick.", "Reads a.py."),
        ("Runs, e.g. make,\nin a shell. Wait.", None, "Runs, e.g. make,\nin a shell."),
        ("- Finds files\n- Is fast", None, "- Finds files"),
        ("读取文件。请小心。", None, "读取文件。"),
    ],
)
def test_descriptions_end_at_a_paragraph_or_a_sentence(text, paragraph, sentence):
    assert (first_paragraph(text), first_sentence(text)) == (paragraph or text, sentence)


def test_nothing_but_descriptions_changes():
    def tool(text):
        data = {"description": "One. Two."}
        properties = {
            "description": {"type": "string", "description": text},
            "default": {"description": text, "enum": [data], "default": data},
        }
        schema = {"type": "object", "properties": properties, "required": ["description"]}
        return {"name": "run", "description": text, "input_schema": schema}

    assert slimmed([tool("One. Two.")], first_sentence) == [tool("One.")]
