"""The site as a Flower ClientApp, on the public Message API alone."""

import logging
from collections.abc import Callable

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedward_core.transport.flower_records import APP_FAILED, from_records, to_records
from fedward_core.transport.packet import Packet

logger = logging.getLogger(__name__)


def client_app(answer: Callable[[Packet], Packet]) -> ClientApp:
    """A ClientApp that replies to each packet with `answer(packet)`."""
    app = ClientApp()

    @app.query()
    def reply(message: Message, context: Context) -> Message:
        try:
            (content,) = to_records([answer(from_records(message.content))])
        except Exception:
            # Flower would send the exception's text, which can hold a patient's name.
            logger.exception("This site could not answer the coordinator.")
            return Message(Error(APP_FAILED), reply_to=message)
        return Message(content, reply_to=message)

    return app
