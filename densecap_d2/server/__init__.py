"""How are a model and an album offered over HTTP, to programs and in a page?"""

from importlib.util import find_spec

from ..errors import InputError

if not (find_spec("fastapi") and find_spec("uvicorn")):
    raise InputError(
        "The server needs two more packages. Install them with `pip install fastapi uvicorn`, or "
        "install densecap_d2 with its extra, as densecap_d2[serve]."
    )
