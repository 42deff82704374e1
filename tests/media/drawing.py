"""Pictures and clips for the media tests, and ways to compare them."""

import io
from fractions import Fraction

import av
import numpy as np
import tifffile
from PIL import Image

RED, GREEN, BLUE = (210, 30, 30), (30, 190, 50), (30, 50, 210)


def flag():
    """Four fields of unequal size, so that every turn and mirror image differs."""
    image = Image.new("RGB", (80, 48), (235, 200, 60))
    for colour, box in ((RED, (0, 0, 32, 16)), (GREEN, (32, 0, 80, 16)), (BLUE, (0, 16, 32, 48))):
        image.paste(colour, box)
    return image


def shape(name, shift=0):
    """(48, 48) booleans: a square, or a cross of about its area."""
    rows, columns = np.abs(np.mgrid[-24:24, -24:24] - shift % 3)
    near, far = np.minimum(rows, columns), np.maximum(rows, columns)
    return far < 12 if name == "square" else (near < 4) & (far < 21)


def counts(name, ground, rise, kind, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.02, (48, 48))
    return (ground + rise * (shape(name, seed) + noise)).astype(kind)


def noise(seed=0, size=(96, 64)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def plain(colour):
    return Image.new("RGB", (32, 32), colour)


def contrast(picture, inside):
    grey = np.asarray(picture.convert("L"), float)
    return grey[inside].mean() - grey[~inside].mean()


def distance(one, other):
    return np.abs(np.asarray(one.convert("RGB"), float) - np.asarray(other.convert("RGB"), float)).mean()


def colours(pictures):
    """The strongest primary of each picture, as a string such as "rrgb"."""
    return "".join("rgb"[np.asarray(picture).mean((0, 1)).argmax()] for picture in pictures)


def tiff_bytes(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def write_clip(target, pictures, codec="libx264", rate=10, ticks=None, container=None, sound=0, **options):
    """`ticks` gives each picture's time in frames, and `sound` the seconds of silence beside them."""
    with av.open(target, "w", format=container) as file:
        stream = file.add_stream(codec, rate, options={"threads": "1", **options})
        codec = stream.codec_context
        codec.width, codec.height = pictures[0].size
        audio = file.add_stream("aac", 8000) if sound else None
        for tick, picture in zip(ticks or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = tick, Fraction(1) / rate
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            write_silence(file, audio, sound)
    return target


def write_silence(file, stream, seconds):
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
    silence.sample_rate, silence.pts = 8000, 0
    file.mux(stream.encode(silence))
    file.mux(stream.encode())


def mux(file, stream, packets):
    for number, data in enumerate(packets):
        packet = av.Packet(data)
        packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 10), True
        packet.pts = packet.dts = number
        file.mux(packet)


def texture(seed, side):
    return noise(seed, (side // 6, side // 6)).resize((side, side), Image.Resampling.BICUBIC)


def moving_patch(direction, frames=12, seed=0, pan=0):
    """64-pixel frames in which a patch crosses the middle in a (right, down) direction, while the camera pans."""
    pictures = []
    for step in np.linspace(-1, 1, frames):
        scene = texture(seed, 96)
        scene.paste(texture(seed + 100, 24), [round(36 + 10 * step * share) for share in direction])
        left = round(16 + pan * step)
        pictures.append(scene.crop((left, 16, left + 64, 80)))
    return pictures


def write_frames(folder, pictures, name="frame{}.png", first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures, first):
        picture.save(folder / name.format(number))
    return folder
