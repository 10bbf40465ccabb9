"""Each part of a page's data is packed alone, so that a browser unpacks only what is looked at."""

import base64
import gzip
import json


class Packed(str):
    """JSON, gzipped, in base64."""

    def unpacked(self) -> object:
        return json.loads(gzip.decompress(base64.b64decode(self)))


def packed(data: object) -> Packed:
    text = json.dumps(data, separators=(",", ":"), check_circular=False)
    return Packed(base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode())


def all_unpacked(data: object) -> object:
    if isinstance(data, dict):
        return {key: all_unpacked(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(all_unpacked, data))
    return data.unpacked() if isinstance(data, Packed) else data
