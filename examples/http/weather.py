"""weather.py [PROMPT]: streams a turn from `drover serve`, and answers its host tool."""

import json
import os
import sys
import uuid
from typing import IO
from urllib.parse import quote
from urllib.request import Request, urlopen

SERVER = os.environ.get("DROVER_URL", "http://127.0.0.1:7411")
SESSION = f"{SERVER}/v1/sessions/weather-{uuid.uuid4()}"
HEADERS = {"Authorization": f"Bearer {os.environ['DROVER_TOKEN']}"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def put(path: str, body: object) -> None:
    urlopen(Request(SESSION + path, json.dumps(body).encode(), HEADERS, method="PUT")).close()


def follow(stream: IO[bytes]) -> None:
    for event in (json.loads(line[5:]) for line in stream if line.startswith(b"data:")):
        if event["type"] == "text.delta":
            print(event["text"], end="", flush=True)
        elif event["type"] == "tool.call" and event["host"]:
            answer = {"ok": True, "output": f"Sunny in {event['input']['city']}"}
            put(f"/tool-results/{quote(event['id'], safe='')}", answer)
        elif event["type"] == "turn.finished":
            print()
            sys.exit(0 if event["status"] == "completed" else str(event["error"]))
    sys.exit("The stream has ended. To go on, ask for /events?after=SEQ.")


put("", {"tools": [{"name": "weather", "description": "A city's weather", "input_schema": SCHEMA}]})
put("/turns/1", {"prompt": sys.argv[1] if len(sys.argv) > 1 else "What is the weather in Oslo?"})
with urlopen(Request(SESSION + "/events", headers=HEADERS)) as events:
    follow(events)
