"""A custom node pack for the test server alone. It validates a prompt without running it."""

import execution
from aiohttp import web
from server import PromptServer

NODE_CLASS_MAPPINGS = {}


@PromptServer.instance.routes.post("/validate")
async def validate(request):
    _, error, _, node_errors = await execution.validate_prompt("probe", await request.json(), None)
    return web.json_response({"error": error, "node_errors": node_errors})
