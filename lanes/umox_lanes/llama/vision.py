"""Images, through llama.cpp's multimodal library and a model's projector."""

import ctypes
import hashlib
import io
import weakref
from collections.abc import Iterator

import llama_cpp as llama
import numpy as np
import PIL.Image
import PIL.ImageOps
from llama_cpp import mtmd_cpp as mtmd

from umox_lanes.events import Fault, LaneError
from umox_lanes.lane import Device
from umox_lanes.llama.model import Model, native_log
from umox_lanes.request import Image
from umox_lanes.text.prompt import Picture
from umox_lanes.text.vocabulary import Tokens

# A 48-megapixel photo fits. Decoded, that is 150 MB.
MAX_PIXELS = 50_000_000
# OpenAI's four. Pillow would hand some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


class Vision:
    def __init__(self, path: str, model: Model, threads: int | None) -> None:
        mtmd.mtmd_helper_log_set(native_log.callback, None)
        params = mtmd.mtmd_context_params_default()
        params.use_gpu = model.device is Device.GPU
        params.n_threads = threads or params.n_threads
        params.print_timings = False
        self._handle = mtmd.mtmd_init_from_file(path.encode(), model.handle, params)
        if not (self._handle and mtmd.mtmd_support_vision(self._handle)):
            raise native_log.error(
                f"llama.cpp cannot use {path} for images",
                "`mmproj` must be this model's projector.",
            )
        self._encoded: Picture | None = None

    def read(self, image: Image) -> Iterator[Picture | Tokens]:
        """An image as its pictures, and the tokens that the model expects around them."""
        pixels = _decode(image.data)
        data = ctypes.cast(ctypes.c_char_p(pixels.tobytes()), ctypes.POINTER(ctypes.c_uint8))
        bitmap = mtmd.mtmd_bitmap_init(pixels.width, pixels.height, data)
        chunks = mtmd.mtmd_input_chunks_init()
        try:
            marker = mtmd.mtmd_default_marker()
            text = mtmd.mtmd_input_text(marker, len(marker), False, True)
            bitmaps = (ctypes.c_void_p * 1)(bitmap)
            if mtmd.mtmd_tokenize(self._handle, chunks, ctypes.byref(text), bitmaps, 1):
                raise LaneError(Fault.REFUSED, "images")
            digest = hashlib.sha256(image.data).digest()
            for index in range(mtmd.mtmd_input_chunks_size(chunks)):
                chunk = mtmd.mtmd_input_chunks_get(chunks, index)
                if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                    count = ctypes.c_size_t()
                    tokens = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
                    yield np.array(tokens[: count.value], np.int64)
                else:
                    yield _picture(chunk, digest + b"%d" % index)
        finally:
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)

    def decode(self, context: int, picture: Picture, sequence: int, position: int) -> int:
        """Compute a picture into one sequence's memory. Returns `llama_decode`'s status."""
        if self._encoded is not picture:  # a retry after making room need not encode again
            if mtmd.mtmd_encode_chunk(self._handle, picture.chunk):
                return -1
            self._encoded = picture
        return int(
            mtmd.mtmd_helper_decode_image_chunk(
                self._handle,
                context,
                picture.chunk,
                mtmd.mtmd_get_output_embd(self._handle),
                position,
                sequence,
                llama.llama_n_batch(context),
                ctypes.byref(llama.llama_pos()),
                mtmd.mtmd_helper_post_decode_callback(),
                None,
            )
        )


def _picture(chunk: int, fingerprint: bytes) -> Picture:
    # Stand-in tokens let the prefix cache compare pictures as it compares text.
    stand_in = -1 - (int.from_bytes(hashlib.sha256(fingerprint).digest()[:8]) >> 1)
    tokens = np.full(mtmd.mtmd_input_chunk_get_n_pos(chunk), stand_in)
    cells, kept = mtmd.mtmd_input_chunk_get_n_tokens(chunk), mtmd.mtmd_input_chunk_copy(chunk)
    picture = Picture(tokens, cells, kept)
    weakref.finalize(picture, mtmd.mtmd_input_chunk_free, kept)
    return picture


def _decode(data: bytes) -> PIL.Image.Image:
    try:
        image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise LaneError(Fault.REFUSED, "images")
        upright = PIL.ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        raise LaneError(Fault.REFUSED, "images") from None
    # On white, as a viewer shows it: dropping the alpha would hide black ink on a clear page.
    page = PIL.Image.new("RGBA", upright.size, "white")
    return PIL.Image.alpha_composite(page, upright).convert("RGB")
