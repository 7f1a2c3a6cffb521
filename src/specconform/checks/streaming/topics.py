"""The topics' names, which are stored, and the trigger that each gives to a finding's code."""

from specconform._evidence.chat import ChatRequest, Route

IMAGE = "images"
NO_INPUT = "open questions"
ROUTES: tuple[Route, ...] = ("responses", "messages")
INPUT_TRIGGERS = ("image", "lora")
TRIGGERS = (*(f"{route}_route" for route in ROUTES), *INPUT_TRIGGERS)


def of_route(route: Route | None, *, tools: bool = False) -> str:
    if route is None:
        return "tool calls" if tools else "chat"
    return f"/v1/{route} with tools" if tools else f"/v1/{route}"


def of_adapter(name: str) -> str:
    return f"the LoRA adapter {name!r}"


def trigger(question: ChatRequest) -> str | None:
    """None for plain text on OpenAI's chat and completions routes."""
    if question.route:
        return f"{question.route}_route"
    return "lora" if question.adapter else "image" if question.topic == IMAGE else None
