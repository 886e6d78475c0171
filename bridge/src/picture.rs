//! Decodes images as a viewer shows them: upright, and on white where they are transparent.

use crate::{Sink, reported};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use image::metadata::Orientation::{self, *};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use std::ffi::c_void;
use std::io::Cursor;
use std::slice::{from_raw_parts, from_raw_parts_mut};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// Whether a JPEG has its end marker. The decoder would fill what is missing with grey.
fn is_whole_jpeg(file: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    // The segments before the scan may hold a thumbnail, with an end marker of its own.
    let mut rest = &file[2..];
    while let [0xFF, kind, high, low, ..] = *rest
        && kind != START_OF_SCAN
    {
        let length = 2 + usize::from(u16::from_be_bytes([high, low]));
        rest = rest
            .get(if kind == 0xFF { 1 } else { length }..)
            .unwrap_or(&[]);
    }
    rest.windows(2).rev().any(|pair| pair == [0xFF, 0xD9])
}

/// Reads only the header.
fn open(base64: &[u8]) -> Outcome<(impl ImageDecoder + use<>, Orientation)> {
    let file = STANDARD_NO_PAD.decode(base64).or(Err("it is not base64"))?;
    let format = image::guess_format(&file)
        .ok()
        .filter(ImageFormat::reading_enabled)
        .ok_or("it is not a PNG, JPEG, WebP or GIF")?;
    if format == ImageFormat::Jpeg && !is_whole_jpeg(&file) {
        return Err("its JPEG data is cut off".into());
    }
    let mut decoder = ImageReader::with_format(Cursor::new(file), format).into_decoder()?;
    let orientation = decoder.orientation().unwrap_or(NoTransforms);
    Ok((decoder, orientation))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_image_size(
    base64: *const u8,
    size: usize,
    sides: &mut [u32; 2],
    sink: Sink,
    user: *mut c_void,
) -> bool {
    let measure = || -> Outcome<_> {
        let (decoder, orientation) = open(unsafe { from_raw_parts(base64, size) })?;
        let (width, height) = decoder.dimensions();
        *sides = match orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => [height, width],
            _ => [width, height],
        };
        Ok(())
    };
    unsafe { reported(sink, user, measure) }.is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_image_decode(
    base64: *const u8,
    size: usize,
    rgb: *mut u8,
    rgb_size: usize,
    sink: Sink,
    user: *mut c_void,
) -> bool {
    let decode = || -> Outcome<_> {
        let (decoder, orientation) = open(unsafe { from_raw_parts(base64, size) })?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);
        let rgb = unsafe { from_raw_parts_mut(rgb, rgb_size) };
        if !picture.has_alpha() {
            rgb.copy_from_slice(&picture.into_rgb8());
            return Ok(());
        }
        for (out, pixel) in rgb.chunks_exact_mut(3).zip(picture.into_rgba8().pixels()) {
            for (value, &own) in out.iter_mut().zip(&pixel.0) {
                *value = 255 - ((u32::from(255 - own) * u32::from(pixel[3]) + 127) / 255) as u8;
            }
        }
        Ok(())
    };
    unsafe { reported(sink, user, decode) }.is_some()
}
