"""The generation APIs, to and from the conversation model. A new API is one file, listed here.

The APIs are `chat`, `messages`, `responses`, `ollama` and `completions`. `base` says what each
provides, and `framing` how its stream is split into events.

`prompt` takes a quick look at a request body. `document` reads it in full and writes a trim back,
with `tool_list` for its tools. `limits` bounds the JSON that is parsed. `mending` makes the changes
without which a server would fail a request. `opening` tells conversations apart, and `usage` reads
and restates a reply's token counts.
"""

from skein_proxy.apis.base import Api
from skein_proxy.apis.chat import Chat
from skein_proxy.apis.completions import Completions
from skein_proxy.apis.messages import Messages
from skein_proxy.apis.ollama import OllamaChat
from skein_proxy.apis.responses import Responses

CHAT = Chat()
MESSAGES = Messages()
RESPONSES = Responses()
OLLAMA = OllamaChat()
COMPLETIONS = Completions()

BY_PATH: dict[str, Api] = {
    prefix + path: api
    for api in (CHAT, MESSAGES, RESPONSES, OLLAMA, COMPLETIONS)
    for path in api.paths
    for prefix in ("/v1", "/v", "")
}
