"""An MCP server of the older protocol, without the package: it starts at once, and can say what the package won't.

Its argument is its tools, as JSON. A call is answered with its own argument `answer`.
"""

import json
import sys

tools = json.loads(sys.argv[1])
print("A banner, which is no message.", flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    params = asked.get("params") or {}
    if asked["method"] == "initialize":
        info = {"name": "plain", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif asked["method"] == "tools/list":
        at = int(params.get("cursor", 0))
        reply = {"result": {"tools": tools[at : at + 2]} | ({"nextCursor": str(at + 2)} if tools[at + 2 :] else {})}
    elif asked["method"] == "tools/call":
        if "grow" in params["arguments"]:
            tools.append({"name": params["arguments"]["grow"], "inputSchema": {"type": "object"}})
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
        reply = {"result": params["arguments"].get("answer", {"content": []})}
    else:
        reply = {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
