import socket
import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess import open_shards
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.video.decoding import read_frames, scan
from tests.helpers import block_frames, clip_list, prep, psnr

KINDS = {
    "a.mp4": ("libx264", "yuv420p", {"movflags": "faststart"}),
    "a.mov": ("libx264", "yuv420p10le", {}),
    "a.avi": ("libx264", "yuv420p", {}),
    "mjpeg.avi": ("mjpeg", "yuvj420p", {}),
    "a.mkv": ("ffv1", "yuv444p", {}),
    "a.webm": ("libvpx-vp9", "yuv420p", {}),
    "live.webm": ("libvpx", "yuv420p", {"live": "1"}),
}


def write(name, images, codec="libx264", pixels="yuv420p", options=None, times_ms=None):
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, 20)
        stream.height, stream.width, stream.pix_fmt = *images[0].shape[:2], pixels
        if times_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        for number, image in enumerate(images):
            picture = av.VideoFrame.from_ndarray(image, "rgb24")
            picture.pts = times_ms[number] if times_ms else number
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return Source(Path(name))


def walking(count=20, size=(160, 120)):
    return list(block_frames([(5 * n, 10) for n in range(count)], size))


@pytest.mark.parametrize("name", KINDS)
def test_every_container_gives_its_frames_in_order_and_a_truncated_one_is_an_error(name):
    images = walking()
    source = write(name, images, *KINDS[name])
    frames = list(read_frames(source))
    assert len(frames) == 20 and min(psnr(frame.rgb(), image) for frame, image in zip(frames, images)) > 28
    np.testing.assert_allclose(
        [[frame.time_s for frame in frames], scan(source)[0]], [np.arange(20) / 20] * 2, atol=1e-6
    )
    whole = source.path.read_bytes()
    for share in (0.5, 0.8, 0.97):
        source.path.write_bytes(whole[: int(share * len(whole))])
        for read in (scan, lambda source: list(read_frames(source))):
            with pytest.raises(SmarthomeError, match=name):
                read(source)


def test_uneven_timestamps_are_kept():
    times_ms = [0, 30, 200, 210, 900, 950]
    source = write("a.mkv", walking(6), times_ms=times_ms)
    assert [round(1000 * frame.time_s) for frame in read_frames(source)] == times_ms


def test_a_wrong_frame_count_in_the_header_changes_nothing():
    source = write("a.avi", walking(), "mjpeg", "yuvj420p")
    content = bytearray(source.path.read_bytes())
    for tag, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", content, content.index(tag) + offset, 7)
    source.path.write_bytes(content)
    assert len(list(read_frames(source))) == len(scan(source)[0]) == 20


def test_odd_sizes_and_a_change_of_size_mid_stream():
    images = walking(3, (161, 121))
    assert [frame.rgb((1, 1, 20, 31)).shape for frame in read_frames(write("odd.webm", images, "libvpx-vp9"))] == [
        (30, 19, 3)
    ] * 3
    with av.open("resized.avi", "w") as container:
        stream = container.add_stream("mjpeg", 20, width=160, height=120, pix_fmt="yuvj420p")
        for number, scale in enumerate((1, 1, 2, 2)):
            packet = av.Packet(cv2.imencode(".jpg", cv2.resize(walking()[0], None, fx=scale, fy=scale))[1].tobytes())
            packet.stream, packet.pts, packet.dts, packet.time_base = stream, number, number, Fraction(1, 20)
            container.mux(packet)
    frames = list(read_frames(Source(Path("resized.avi"))))
    assert len(frames) == 4 and psnr(frames[0].rgb(), frames[3].rgb()) > 28


@pytest.mark.parametrize(
    ("matrix", "upright"),
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
    ],
)
def test_rotation_and_mirror_tags_are_applied(matrix, upright):
    source = write("a.mp4", walking(2))
    stored = next(read_frames(source)).rgb()
    content, (a, b, c, d) = bytearray(source.path.read_bytes()), (65536 * value for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    source.path.write_bytes(content)
    frame = next(read_frames(source))
    np.testing.assert_array_equal(frame.rgb(), upright(stored))
    assert scan(source)[1] == frame.size == frame.thumbnail(160).shape[::-1] == upright(stored).shape[1::-1]


def test_a_part_of_a_frame_is_converted_exactly_as_the_whole_is():
    noise = cv2.resize(np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8), (160, 120))
    frame = next(read_frames(write("a.mp4", [noise])))
    assert psnr(frame.rgb((11, 7, 64, 58)), frame.rgb()[7:58, 11:64]) > 50


@pytest.mark.parametrize(
    ("name", "count", "size"),
    [
        ("video_0.mov", 3, (568, 320)),
        ("video_90.mov", 3, (320, 568)),
        ("dolbyVision-hdr.MOV", 4, (720, 1280)),
        ("var_fps_video.mp4", 300, (128, 128)),
    ],
)
def test_real_phone_videos_come_out_upright_with_their_true_frame_count(real, name, count, size):
    path = real / "video_quirks" / name
    Path("boxes").mkdir()
    Path("boxes", f"{path.stem}.json").write_text("{}")
    prep("crops", *clip_list("label,video", f"any,{path}"), "--boxes", "boxes")
    (clip,) = open_shards("shards/own/crops/full").values()
    frame = next(read_frames(Source(path)))
    assert (len(clip.times_s), len(scan(Source(path))[0]), frame.size, clip.flags) == (
        count,
        count,
        size,
        ["no-person"],
    )
    theirs = cv2.VideoCapture(str(path)).read()[1]  # OpenCV applies the tag too, but treats HDR colours differently
    assert np.corrcoef(frame.rgb()[..., 1].ravel(), theirs[..., 1].ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    "text", ["#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n", "ffconcat version 1.0\nfile {}\n"]
)
def test_a_playlist_in_disguise_cannot_make_the_decoder_open_a_url(text):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        Path("a.mp4").write_text(text.format(f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"))
        with pytest.raises(SmarthomeError, match="not an MP4"):
            list(read_frames(Source(Path("a.mp4"))))
        with pytest.raises(BlockingIOError):
            server.accept()
