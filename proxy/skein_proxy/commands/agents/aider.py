"""aider. Its flags beat its settings files and the `.env` files that it loads."""

from pathlib import Path

from skein_proxy.commands.agents.base import (
    LONGEST_WAIT_MS,
    NO_KEY,
    Agent,
    Json,
    Launch,
    Snippet,
    json_block,
    known,
    write_json,
)

# Its summaries and commit messages are not streamed, and by default get ten minutes.
_TIMEOUT_SECONDS = LONGEST_WAIT_MS // 1000


class Aider(Agent):
    name = "aider"
    program = "aider"
    install = "uv tool install --python 3.12 aider-chat"
    smallest_window = 16384
    compacts_from = 0  # its margins scale with the window
    resume_arguments = ("--restore-chat-history",)

    def saved(self) -> list[Snippet]:
        variables = {
            "OPENAI_API_BASE": self.openai_url,
            "AIDER_MODEL": self._model_name,
            "AIDER_TIMEOUT": str(_TIMEOUT_SECONDS),
        }
        return [
            json_block(".aider.model.metadata.json", self._metadata()),
            self.shell_block(variables, "OPENAI_API_KEY"),
        ]

    def launch(self, folder: Path) -> Launch:
        metadata = write_json(folder / "metadata.json", self._metadata())
        arguments = [
            f"--model={self._model_name}",
            f"--openai-api-base={self.openai_url}",
            f"--model-metadata-file={metadata}",
            f"--timeout={_TIMEOUT_SECONDS}",
        ]
        return Launch(arguments, {"AIDER_OPENAI_API_KEY": self.key or NO_KEY})

    @property
    def _model_name(self) -> str:
        return f"openai/{self.model.name}"

    def _metadata(self) -> Json:
        facts = known(
            max_input_tokens=self.told_window,
            supports_vision=self.model.vision,
            litellm_provider="openai",
            mode="chat",
        )
        return {self._model_name: facts}
