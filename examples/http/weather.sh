#!/usr/bin/env bash
# weather.sh [PROMPT]: streams a turn from `drover serve`, and answers its host tool. It needs jq.
set -euo pipefail
session=${DROVER_URL:-http://127.0.0.1:7411}/v1/sessions/weather-$RANDOM$RANDOM

# For use in a pipe. The header comes from one too, so that the token is in no argument list.
api() { exec curl -sS --fail-with-body --no-buffer -H @<(echo "Authorization: Bearer $DROVER_TOKEN") "$@"; }

echo '{"tools": [{"name": "weather", "description": "The weather in a city.",
  "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}]}' |
  api -X PUT "$session" --json @- >/dev/null
jq -n --arg prompt "${1:-What is the weather in Oslo?}" '{$prompt}' | api -X PUT "$session/turns/1" --json @- >/dev/null

exec 3< <(api "$session/events")
trap 'kill $!' EXIT
while read -r field event <&3; do
  [[ $field == data: ]] || continue
  case $(jq -r 'if .host then "host" else .type end' <<<"$event") in
    text.delta) jq -j .text <<<"$event" ;;
    host)
      jq '{ok: true, output: "Sunny in \(.input.city)"}' <<<"$event" |
        api -X PUT "$session/tool-results/$(jq -r '.id | @uri' <<<"$event")" --json @- >/dev/null
      ;;
    turn.finished) echo && jq -e '.status == "completed" or error(.error)' <<<"$event" >/dev/null && exit || exit 1 ;;
  esac
done
exit 1
