"""aider. Its flags beat its settings files and the `.env` files that it loads."""

from pathlib import Path

from skein_proxy.commands.agents.base import (
    NO_KEY,
    Agent,
    Block,
    Json,
    Launch,
    json_block,
    known,
    write_json,
)


class Aider(Agent):
    name = "aider"
    program = "aider"
    install = "uv tool install --python 3.12 aider-chat"
    smallest_window = 16384
    compacts_from = 0  # its margins scale with the window

    def saved(self) -> list[Block]:
        variables = {"OPENAI_API_BASE": self.openai_url, "AIDER_MODEL": self._model_name}
        return [
            json_block("~/.aider.model.metadata.json", self._metadata()),
            self.shell_block(variables, "OPENAI_API_KEY"),
        ]

    def launch(self, folder: Path) -> Launch:
        metadata = write_json(folder / "metadata.json", self._metadata())
        arguments = [
            f"--model={self._model_name}",
            f"--openai-api-base={self.openai_url}",
            f"--model-metadata-file={metadata}",
        ]
        return Launch(arguments, {"AIDER_OPENAI_API_KEY": self.key or NO_KEY})

    @property
    def _model_name(self) -> str:
        return f"openai/{self.model.name}"

    def _metadata(self) -> Json:
        facts = known(max_input_tokens=self.told_window, litellm_provider="openai", mode="chat")
        return {self._model_name: facts}
