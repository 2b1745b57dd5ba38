"""Runs a real client against a scripted model, and prints what the model got back from each call.

Usage: scripted_model.py PROGRAM CODE...

The model asks for `run_python` once for each CODE, and waits for any job that it is told of.
Start this in a network namespace of its own, so that the client can reach nothing but the model.
If BRIDGE_TO_SERVE names the bridge, that serves on its usual port in the same namespace.
"""

import contextlib
import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROGRAM, *STEPS = sys.argv[1:]
PROMPT = "Do the work."
seen = []


def objects(value):
    """Every object inside `value`, in order."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from objects(child)


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)


def result_of(blocks):
    blocks = [{"text": blocks}] if isinstance(blocks, str) else blocks
    return {
        "text": "\n".join(block["text"] for block in blocks if "text" in block),
        "images": sum(block.get("type") in ("image", "input_image") for block in blocks),
    }


class Anthropic:
    def results(request):
        blocks = objects(request["messages"])
        return [result_of(b["content"]) for b in blocks if b.get("type") == "tool_result"]

    def events(tool, number, arguments):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if arguments:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": tool["name"], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
        stop = {"stop_reason": "tool_use" if arguments else "end_turn"}
        return [
            {"type": "message_start", "message": {**message, "model": "m", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]


class OpenAI:
    def results(request):
        items = request["input"]
        return [result_of(i["output"]) for i in items if i.get("type") == "function_call_output"]

    def events(tool, number, arguments):
        content = [{"type": "output_text", "text": "Done."}]
        item = {"type": "message", "role": "assistant", "content": content}
        if arguments:
            call = {"call_id": f"call_{number}", "arguments": json.dumps(arguments)}
            item = {"type": "function_call", **tool, **call}
        return [
            {"type": "response.created", "response": {"id": f"resp_{number}"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{number}"}},
        ]


class Gemini:
    def results(request):
        results = []
        for part in objects(request["contents"]):
            if "functionResponse" in part:
                text = "\n".join(strings(part["functionResponse"]["response"]))
                results.append({"text": text, "images": 0})
            elif "inlineData" in part:
                results[-1]["images"] += 1
        return results

    def events(tool, _number, arguments):
        part = {"functionCall": {**tool, "args": arguments}} if arguments else {"text": "Done."}
        content = {"role": "model", "parts": [part]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def find_tool(request):
    """Each client prefixes the name in its own way, and Codex may put it in a namespace."""
    for offered in request.get("tools") or []:
        for tool in objects(offered):
            if str(tool.get("name")).endswith("run_python"):
                is_nested = offered.get("type") == "namespace"
                return {
                    "name": tool["name"],
                    **({"namespace": offered["name"]} if is_nested else {}),
                }
    return None


def next_arguments(results):
    jobs = [re.search(r"status: running\njob: (\w+)", result["text"]) for result in results]
    if jobs and jobs[-1]:
        return {"job": jobs[-1][1], "timeout": 600}
    done = jobs.count(None)
    if done == len(STEPS):
        return None
    return {"code": STEPS[done], "timeout": 600}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = Gemini if "contents" in request else OpenAI if "input" in request else Anthropic
        tool, results, arguments = find_tool(request), api.results(request), None
        # Side requests, such as for a title, offer no tools.
        if tool:
            seen[:] = results
            arguments = next_arguments(results)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api.events(tool, len(results), arguments):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def launch(url):
    """The client's arguments and variables. The keys are made up."""
    match Path(PROGRAM).name:
        case "claude":
            return ["-p", PROMPT, "--allowedTools", "mcp__mcp-bridge"], {
                "ANTHROPIC_BASE_URL": url,
                "ANTHROPIC_API_KEY": "none",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "ENABLE_TOOL_SEARCH": "false",
            }
        case "codex":
            options = [
                'model="scripted"',
                'model_provider="local"',
                f'model_providers.local={{name="local",base_url="{url}",env_key="MODEL_KEY"}}',
                'mcp_servers.mcp-bridge.default_tools_approval_mode="approve"',
            ]
            options = [word for option in options for word in ("-c", option)]
            return ["exec", "--skip-git-repo-check", *options, PROMPT], {"MODEL_KEY": "none"}
        case "opencode":
            provider = {"anthropic": {"options": {"baseURL": url, "apiKey": "none"}}}
            return ["run", "--model", "anthropic/claude-sonnet-4-5", PROMPT], {
                "OPENCODE_DISABLE_MODELS_FETCH": "1",
                "OPENCODE_CONFIG_CONTENT": json.dumps({"provider": provider}),
            }
        case "gemini":
            allowed = ["--allowed-mcp-server-names", "mcp-bridge", "--yolo"]
            return ["--model", "gemini-2.5-pro", *allowed, "-p", PROMPT], {
                "GOOGLE_GEMINI_BASE_URL": url,
                "GEMINI_API_KEY": "none",
                "GEMINI_CLI_TRUST_WORKSPACE": "true",
            }
    raise SystemExit(f"{PROGRAM} is not a known client")


def bring_up_loopback():
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
bring_up_loopback()
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
arguments, variables = launch(f"http://127.0.0.1:{server.server_port}")
environment = {**os.environ, **variables}
with contextlib.ExitStack() as stack:
    if bridge := os.environ.get("BRIDGE_TO_SERVE"):
        serving = stack.enter_context(subprocess.Popen([bridge, "serve"], stdout=subprocess.PIPE))
        stack.callback(serving.terminate)
        serving.stdout.readline()
    command = [PROGRAM, *arguments]
    subprocess.run(command, env=environment, stdout=sys.stderr, timeout=400, check=True)
print(json.dumps(seen))
