"""The generation APIs, to and from the conversation model. A new API is one file, listed here."""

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
