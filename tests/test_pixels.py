"""Decoding, and the cache."""

import io
import os
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import ROOT, VIT, make_table, python, read_json, save_image, train

import datasets
from datasets import Framing, Images, UserError


@pytest.mark.parametrize("mode, suffix", [("CMYK", "tif"), ("RGBA", "png"), ("P", "png"), ("RGB", "bmp")])
def test_every_colour_mode_gives_the_same_colours(tmp_path, mode, suffix):
    image = Image.new("RGB", (8, 8), (204, 51, 102)).convert(mode)
    image.save(tmp_path / f"a.{suffix}", **({"transparency": bytes([128] * 256)} if mode == "P" else {}))
    assert datasets.decode(tmp_path / f"a.{suffix}", 4)[:, 0, 0].tolist() == [204, 51, 102]


@pytest.mark.parametrize("name, dtype, top", [("a.png", "u1", 255), ("a.png", "<u2", 65535), ("a.tif", ">u2", 65535)])
def test_a_grey_ramp_of_8_or_16_bits_is_a_ramp_in_three_channels(tmp_path, name, dtype, top):
    Image.fromarray(np.tile(np.linspace(0, top, 256).round(), (256, 1)).astype(dtype)).save(tmp_path / name)
    assert (datasets.decode(tmp_path / name, 256) == np.arange(256)).all()


def test_exif_orientation_6_comes_out_upright(tmp_path):
    lying, exif = np.zeros((8, 8, 3), np.uint8), Image.Exif()
    lying[:, :4], exif[0x0112] = 255, 6  # the left edge as stored is the top
    Image.fromarray(lying).save(tmp_path / "a.jpg", exif=exif, quality=100)
    pixels = datasets.decode(tmp_path / "a.jpg", 8)
    assert pixels[:, :4].min() > 240 and pixels[:, 4:].max() < 15


def png_claiming(side):
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
    return file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]


@pytest.mark.parametrize("cache", [[], ["--no-cache"]])
def test_all_bad_files_are_named_together_before_training_or_skipped(tmp_path, cache):
    table = make_table(tmp_path)
    jpeg = save_image(tmp_path / "whole.jpg", size=(200, 200)).read_bytes()
    for index, content in enumerate([jpeg[: len(jpeg) // 2], png_claiming(14_000), png_claiming(9_000), b"", b"text"]):
        (tmp_path / f"frames/f{index}.bmp").write_bytes(content)
    (tmp_path / "frames/f5.bmp").unlink()
    with pytest.raises(UserError, match="(?s)6 files.*f0.bmp: .*truncated.*f1.bmp: over the limit.*f2.bmp: over.*f5"):
        train(VIT, table, tmp_path / "run", *cache)
    assert not (tmp_path / "run").exists()
    config = read_json(train(VIT, table, tmp_path / "run", "--skip-bad", *cache) / "config.json")
    assert len(config["skipped"]) == 6 and sum(config["sizes"].values()) == 54


@pytest.fixture
def files(tmp_path):
    return [save_image(tmp_path / f"{index}.bmp", index, (9, 7)).name for index in range(150)]


def straight(root, names):
    return np.stack([datasets.decode(root / name, 8) for name in names])


def cached(root, names):
    return Images(root, names, Framing(8), root / "cache", workers=2).read(range(len(names)))


def test_a_built_cache_serves_the_files_pixels_without_decoding(tmp_path, files, monkeypatch):
    wanted = straight(tmp_path, files)
    assert np.array_equal(cached(tmp_path, files), wanted)
    monkeypatch.delattr(datasets, "open_image")
    assert np.array_equal(cached(tmp_path, files), wanted)


def test_an_image_changed_since_is_decoded_anew_even_at_the_same_size_and_date(tmp_path, files):
    cached(tmp_path, files)
    before = (tmp_path / "70.bmp").stat()
    save_image(tmp_path / "70.bmp", 999, (9, 7))
    os.utime(tmp_path / "70.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(cached(tmp_path, files), straight(tmp_path, files))


def test_jobs_that_build_one_cache_at_once_all_get_the_right_pixels(tmp_path, files):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(cached, [tmp_path] * 4, [files] * 4))
    assert all(np.array_equal(result, straight(tmp_path, files)) for result in results)


def test_a_killed_build_and_a_shard_cut_short_give_no_wrong_pixels(tmp_path, files):
    killed = f"""
import itertools, os, pathlib, datasets
decode, calls = datasets.open_image, itertools.count()
datasets.open_image = lambda *given: os.kill(os.getpid(), 9) if next(calls) == 100 else decode(*given)
datasets.Images(pathlib.Path({str(tmp_path)!r}), {files!r}, datasets.Framing(8), pathlib.Path({str(tmp_path / "cache")!r}))
"""
    python("-c", killed, cwd=ROOT, status=-9)
    assert np.array_equal(cached(tmp_path, files), straight(tmp_path, files))
    os.truncate(next((tmp_path / "cache").glob("pixels-*")), 500)
    assert np.array_equal(cached(tmp_path, files), straight(tmp_path, files))


def test_a_cache_that_does_not_fit_says_so_and_the_files_are_read(tmp_path, files, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000))
    assert np.array_equal(cached(tmp_path, files), straight(tmp_path, files))
    said = capsys.readouterr().out
    assert f"take {150 * 3 * 8 * 8 / 1e9:.3g} GB" in said and "does not fit" in said
    assert not list((tmp_path / "cache").iterdir())
