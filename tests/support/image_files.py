"""Image files in every colour mode and with every chunk that datasets have, as {file name: content}.

Pillow writes those that it can. The rest are put together here, byte by byte.
"""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageCms

WIDTH, HEIGHT = 21, 19  # Odd, so that rows need padding and blocks are partial.


def noise(*shape, below=256):
    return np.random.default_rng([*shape, below]).integers(below, size=shape)


def picture(mode="RGB", size=(WIDTH, HEIGHT)):
    image = Image.fromarray(noise(size[1], size[0], 4).astype(np.uint8))
    if mode in ("CMYK", "RGBA"):
        return Image.frombytes(mode, size, image.tobytes())
    if mode in ("I;16", "I", "F"):
        values = noise(size[1], size[0], below=400)
        return Image.fromarray(
            {"I;16": values.astype("<u2"), "I": values.astype("<i4") - 50, "F": values.astype("<f4") * 0.9 - 50}[mode]
        )
    if mode in ("P", "PA"):
        return image.convert("RGB").quantize(200).convert(mode)
    return (image if mode == "LA" else image.convert("RGB")).convert(mode)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def packed(values, bits, order=">"):
    """The rows of an array, each padded to whole bytes."""
    rows = values.reshape(len(values), -1)
    if bits in (8, 16, 32):
        return [row.astype(f"{order}u{bits // 8}").tobytes() for row in rows]
    return [np.packbits((row[:, None] >> np.arange(bits)[::-1]) & 1).tobytes() for row in rows]


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def srgb():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def jpeg_files():
    plain, cmyk = saved(picture(), "JPEG"), saved(picture("CMYK"), "JPEG")
    tables, scan, adobe = plain.index(b"\xff\xdb"), plain.index(b"\xff\xda"), cmyk.index(b"\xff\xee")
    return {
        **{f"sampling-{n}.jpg": saved(picture(), "JPEG", subsampling=n) for n in (0, 1, 2)},
        "grey.jpeg": saved(picture("L"), "JPEG"),
        "rgb.JPG": saved(picture(), "JPEG", keep_rgb=True),
        "cmyk.JPEG": cmyk,
        "ycck.jpg": cmyk[: adobe + 15] + b"\2" + cmyk[adobe + 16 :],
        "cmyk-not-adobe.jpg": cmyk[:adobe] + cmyk[adobe + 16 :],
        "progressive.jpg": saved(picture(), "JPEG", progressive=True, optimize=True),
        "restarts.jpg": saved(picture(), "JPEG", restart_marker_blocks=1),
        "metadata.jpg": saved(picture(), "JPEG", exif=turned(), icc_profile=srgb(), comment="a comment"),
        "two-pictures.jpg": saved(picture(), "MPO", save_all=True, append_images=[picture("L")]),
        "padded.jpg": plain[:tables] + bytes(2) + plain[tables:],
        "padded-at-end.jpg": plain[:-2] + bytes(40) + plain[-2:],
        "jfif-0.jpg": plain[:11] + bytes(2) + plain[13:],
        "odd-scan.jpg": plain[: scan + 12] + b"\0" + plain[scan + 13 :],
        "no-huffman-tables.jpg": plain[: plain.index(b"\xff\xc4")] + plain[scan:],
        "trailer.jpg": plain + b"anything",
        "ends-early.jpg": plain[:-100] + plain[-2:],
    }


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(colour_type, bits, *, interlaced=False, before=b"", after=b"", colours=None):
    values = noise(HEIGHT, WIDTH, {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type], below=1 << bits)
    if (colour_type, bits) == (0, 16):
        values %= 400
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    parts = [values[y::down, x::across] for y, x, down, across in passes] if interlaced else [values]
    data = zlib.compress(b"".join(b"\0" + row for part in parts for row in packed(part, bits)))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, bits, colour_type, 0, 0, interlaced))
    palette = chunk(b"PLTE", packed(noise(1, 3 * (colours or 1 << bits)), 8)[0]) if colour_type == 3 else b""
    pixels = chunk(b"IDAT", data[:9]) + chunk(b"IDAT", data[9:])
    return b"\x89PNG\r\n\x1a\n" + header + before + palette + after + pixels + chunk(b"IEND", b"")


def png_files():
    depths = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
    chunks = {
        b"gAMA": struct.pack(">I", 100_000),
        b"cHRM": struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000),
        b"sRGB": b"\0",
        b"iCCP": b"wrong\0\0" + zlib.compress(b"no profile"),
        b"sBIT": b"\4\4\4",
        b"eXIf": turned().tobytes()[6:],
        b"zTXt": b"Comment\0\0" + zlib.compress(b"text"),
        b"prVt": bytes(9_000_000),
    }
    plain = png(2, 8)
    return {
        **{
            f"type-{kind}-{bits}-{interlaced}.png": png(kind, bits, interlaced=interlaced)
            for kind, all_bits in depths.items()
            for bits in all_bits
            for interlaced in (False, True)
        },
        **{
            f"{name.decode()}-{kind}.png": png(kind, 8, before=chunk(name, data))
            for name, data in chunks.items()
            for kind in (0, 2, 3)
        },
        **{
            f"tRNS-{kind}-{bits}.png": png(kind, bits, after=chunk(b"tRNS", data))
            for kind, bits, data in [(0, 2, b"\0\1"), (0, 16, b"\0\1"), (2, 8, bytes(6)), (3, 4, b"\0\x80\0")]
        },
        "bKGD.png": png(6, 8, after=chunk(b"bKGD", b"\0\xff" * 3)),
        "short-palette.png": png(3, 8, colours=100),
        "no-end.png": plain[:-12],
        "wrong-checksum.png": plain[:-16] + bytes(4) + plain[-12:],
        "animated.PNG": saved(picture(), "PNG", save_all=True, append_images=[picture("L").convert("RGB")]),
    }


def bmp(bits, *, header=40, top_down=False, masks=(), runs=None):
    values = noise(HEIGHT, WIDTH, 3) if bits == 24 else noise(HEIGHT, WIDTH, below=1 << bits)
    rows = packed(values, 8 if bits == 24 else bits, "<")
    data = runs or b"".join(row + bytes(-len(row) % 4) for row in rows)
    compression = {8: 1, 4: 2}[bits] if runs else 3 if masks else 0
    if header == 12:
        info = struct.pack("<IHHHH", 12, WIDTH, HEIGHT, 1, bits)
    else:
        info = struct.pack("<IiiHHI20x", header, WIDTH, -HEIGHT if top_down else HEIGHT, 1, bits, compression)
        info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0")
    if bits <= 8:
        info += packed(noise(1, (3 if header == 12 else 4) << bits), 8)[0]
    return struct.pack("<2sI4xI", b"BM", 14 + len(info) + len(data), 14 + len(info)) + info + data


def bmp_files():
    jump, end = bytes([3, 7, 0, 2, 4, 2, 0, 0]), bytes([0, 1])
    return {
        **{f"{mode}.bmp": saved(picture(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")},
        **{f"{bits}-{down}.bmp": bmp(bits, top_down=down) for bits in (1, 4, 8, 16, 24, 32) for down in (False, True)},
        **{f"header-{size}-{bits}.bmp": bmp(bits, header=size) for size in (12, 108, 124) for bits in (8, 24)},
        "565.bmp": bmp(16, masks=(0xF800, 0x7E0, 0x1F)),
        "alpha-last.bmp": bmp(32, header=124, masks=(0xFF000000, 0xFF0000, 0xFF00, 0xFF)),
        "runs-8.bmp": bmp(8, runs=jump + bytes([9, 200, 0, 3, 1, 2, 3, 0, 5, 17, 0, 0]) * (HEIGHT - 3) + end),
        "runs-4.BMP": bmp(
            4, runs=jump + bytes([9, 0x5A, 0, 6, 0x12, 0x34, 0x56, 0, 6, 0xF1, 0, 0]) * (HEIGHT - 3) + end
        ),
    }


def netpbm(kind, brightest):
    values = noise(
        HEIGHT, WIDTH, 3 if kind in (3, 6) else 1, below=min(brightest + 1, 400 if kind in (2, 5) else 65536)
    )
    header = f"P{kind}\r\n# a comment\n{WIDTH}\t{HEIGHT} " + ("" if kind == 1 else f"#\n{brightest}\n")
    if kind <= 3:
        return (header + ("" if kind == 1 else " ").join(map(str, values.ravel()))).encode()
    return header.encode() + b"".join(packed(values, 8 if brightest < 256 else 16))


def netpbm_files():
    return {
        **{f"{mode}.ppm": saved(picture(mode), "PPM") for mode in ("1", "L", "I;16", "RGB")},
        **{
            f"P{kind}-{brightest}.{'pgm' if kind in (2, 5) else 'ppm'}": netpbm(kind, brightest)
            for kind in (2, 3, 5, 6)
            for brightest in (6, 255, 4095, 65535)
        },
        "P1.pgm": netpbm(1, 1),
    }


def tiff(colour_space, bits, samples, *, order="<", tiled=False, planar=False, more=None):
    values = noise(32, 32, samples, below=min(1 << bits, 400) if samples == 1 else 1 << bits)
    planes = [values[..., [sample]] for sample in range(samples)] if planar else [values]
    if tiled:
        blocks = [plane[y : y + 16, x : x + 16] for plane in planes for y in (0, 16) for x in (0, 16)]
    else:
        blocks = [plane[:HEIGHT, :WIDTH][y : y + 8] for plane in planes for y in range(0, HEIGHT, 8)]
    blocks = [zlib.compress(b"".join(packed(block, bits, order))) for block in blocks]
    sizes = [len(block) for block in blocks]
    offsets = [8 + sum(sizes[:at]) for at in range(len(blocks))]
    tags = {256: [WIDTH], 257: [HEIGHT], 258: [bits] * samples, 259: [8], 262: [colour_space], 277: [samples]}
    tags |= {322: [16], 323: [16], 324: offsets, 325: sizes} if tiled else {273: offsets, 278: [8], 279: sizes}
    tags |= {284: [2 if planar else 1]} | (more or {})
    if colour_space == 3:
        tags[320] = noise(3 << bits, below=65536).tolist()
    body, entries = b"".join(blocks) + bytes(sum(sizes) % 2), b""
    for tag, numbers in sorted(tags.items()):
        data = struct.pack(f"{order}{len(numbers)}H", *numbers)
        place = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, 3, len(numbers)) + place
        body += data
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def tiff_files():
    modes = ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "I;16", "I", "F")
    return {
        **{
            f"{mode}-{how}.tif": saved(picture(mode), "TIFF", compression=how)
            for mode in modes
            for how in ("raw", "tiff_lzw")
        },
        **{
            f"{how}.tiff": saved(picture(), "TIFF", compression=how)
            for how in ("packbits", "tiff_adobe_deflate", "jpeg", "lzma", "zstd")
        },
        **{f"{how}.tif": saved(picture("1"), "TIFF", compression=how) for how in ("group3", "group4")},
        **{f"ycbcr-{how}.tif": saved(picture("YCbCr"), "TIFF", compression=how) for how in ("jpeg", "tiff_lzw")},
        **{
            f"orientation-{n}.tif": saved(
                picture(size=(HEIGHT, WIDTH) if n > 4 else (WIDTH, HEIGHT)),
                "TIFF",
                compression="tiff_lzw",
                tiffinfo={274: n},
            )
            for n in range(1, 9)
        },
        **{f"space-{space}-{bits}.tif": tiff(space, bits, 1) for space in (0, 1, 3) for bits in (1, 2, 4, 8)},
        **{
            f"space-{space}-{bits}-{order == '<'}-{tiled}-{planar}.tif": tiff(
                space, bits, samples, order=order, tiled=tiled, planar=planar
            )
            for space, samples in ((2, 3), (5, 4))
            for bits in (8, 16)
            for order in "<>"
            for tiled in (False, True)
            for planar in (False, True)
        },
        **{f"extra-{kind}-{bits}.tif": tiff(2, bits, 4, more={338: [kind]}) for kind in (0, 1, 2) for bits in (8, 16)},
        "grey-12.tif": tiff(1, 12, 1),
        "grey-16-big-endian.tif": tiff(1, 16, 1, order=">"),
        "grey-16-signed.tif": tiff(1, 16, 1, more={339: [2]}),
        "predictor.tif": saved(picture(), "TIFF", compression="tiff_lzw", tiffinfo={317: 2}),
        "big.TIF": saved(picture(), "TIFF", big_tiff=True),
        "pages.tif": saved(picture(), "TIFF", save_all=True, append_images=[picture("L")]),
    }


def webp_files():
    return {
        **{
            f"{mode}-{lossless}.webp": saved(picture(mode), "WEBP", lossless=lossless)
            for mode in ("L", "RGB", "RGBA")
            for lossless in (False, True)
        },
        "metadata.WEBP": saved(picture(), "WEBP", exif=turned(), icc_profile=srgb()),
        "animated.webp": saved(picture("RGBA"), "WEBP", save_all=True, append_images=[picture()]),
    }


def misnamed_files():
    """Scrapers name whatever they get .jpg."""
    inset = bytearray(saved(picture("P", (16, 17)), "GIF", transparency=3))
    inset[6:10] = struct.pack("<HH", WIDTH, HEIGHT)
    frame = inset.index(b"," + struct.pack("<4H", 0, 0, 16, 17))
    inset[frame + 1 : frame + 5] = struct.pack("<HH", 3, 1)
    return {
        **{f"{kind}.jpg": saved(picture(), kind) for kind in ("PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")},
        "jpeg.png": saved(picture(), "JPEG"),
        "gif-grey.jpg": saved(picture("L"), "GIF", interlace=False, comment="a comment"),
        "gif-animated.jpg": saved(picture("P"), "GIF", save_all=True, append_images=[picture("L")], loop=0),
        "gif-inset.jpg": bytes(inset),
    }


FORMATS = {
    "jpeg": jpeg_files,
    "png": png_files,
    "bmp": bmp_files,
    "netpbm": netpbm_files,
    "tiff": tiff_files,
    "webp": webp_files,
    "misnamed": misnamed_files,
}
