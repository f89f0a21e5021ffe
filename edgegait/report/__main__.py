"""`python -m edgegait.report` prints the JSON schema of report.json."""

import json

from edgegait.report.record import Report

print(json.dumps(Report.model_json_schema(mode="serialization"), indent=2))
