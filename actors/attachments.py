"""Images that come with a prompt. They stay in the history, so one that a vendor would refuse must not get in."""

import base64
from pathlib import Path

from callboard.actors import images
from callboard.storage.codec import structure
from callboard.storage.events import Image
from callboard.storage.transcript import MOST_IMAGE_BYTES, MOST_IMAGES
from callboard.supervisor.refusal import Refused


def image_of(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            data = file.read(images.MAX_BYTES + 1)
    except OSError as error:
        raise Refused("invalid", f"Cannot read {path}: {error.strerror}.") from None
    return encoded(str(path), data)


def encoded(name: str, data: bytes) -> Image:
    """The bytes say what kind it is: files and servers mislabel images, and vendors refuse that."""
    _check(name, kind := images.media_type(data), data)
    return structure({"media_type": kind, "data": base64.b64encode(data).decode()}, Image)


def check(attached: tuple[Image, ...]) -> None:
    if len(attached) > MOST_IMAGES or sum(len(image.data) for image in attached) > MOST_IMAGE_BYTES:
        raise Refused("invalid", f"A prompt can have {MOST_IMAGES} images, of {MOST_IMAGE_BYTES:,} bytes in base64.")
    for number, image in enumerate(attached, 1):
        try:
            data = base64.b64decode(image.data, validate=True)
        except ValueError:
            raise Refused("invalid", f"Image {number} is not base64.") from None
        if (kind := images.media_type(data)) and kind != image.media_type:
            raise Refused("invalid", f"Image {number} is {kind}, not {image.media_type}.")
        _check(f"Image {number}", kind, data)


def _check(name: str, kind: str | None, data: bytes) -> None:
    if kind is None:
        raise Refused("invalid", f"{name} is not a PNG, JPEG, GIF or WebP image.")
    try:
        images.measure(kind, data)
    except images.Unfit as why:
        raise Refused("invalid", f"{name} cannot be shown because {str(why).removesuffix(' and read that')}.") from None
