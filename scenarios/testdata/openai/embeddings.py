"""Prints, as JSON, the embeddings that the openai package gets in each encoding.

python embeddings.py BASE_URL MODEL TEXT...
"""

import array
import base64
import json
import sys

import openai

url, model, *texts = sys.argv[1:]
create = openai.OpenAI(base_url=url, api_key="unused").embeddings.create
default = create(model=model, input=texts)  # The client asks for base64, and decodes it.
floats = create(model=model, input=texts, encoding_format="float")
packed = create(model=model, input=texts, encoding_format="base64")
assert default.usage.prompt_tokens == default.usage.total_tokens > 0
unpacked = [array.array("f", base64.b64decode(item.embedding)).tolist() for item in packed.data]
print(json.dumps([[item.embedding for item in r.data] for r in (default, floats)] + [unpacked]))
