//! A reply's body as text, within a limit on its size.

use std::io::{self, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;

use super::Failure;

/// A scrape is 60 KB for each engine, so this is a thousand times what one server sends.
pub const LARGEST: usize = 64 << 20;

pub async fn read(mut response: Response) -> Result<String, Failure> {
    let mut bytes =
        Vec::with_capacity(response.content_length().map_or(0, |length| length.min(1 << 20) as usize));
    while let Some(chunk) = response.chunk().await? {
        if bytes.len() + chunk.len() > LARGEST {
            return Err(Failure::TooLarge);
        }
        bytes.extend_from_slice(&chunk);
    }
    if let Some(encoding) = response.headers().get(CONTENT_ENCODING) {
        bytes =
            unpack(&bytes, &encoding.as_bytes().to_ascii_lowercase()).map_err(|_| Failure::Undecodable)?;
    }
    if bytes.len() > LARGEST {
        return Err(Failure::TooLarge);
    }
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// A gateway may compress what it was asked not to. Unpacking stops one byte past the limit.
fn unpack(packed: &[u8], encoding: &[u8]) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match encoding {
        b"gzip" | b"x-gzip" => Box::new(MultiGzDecoder::new(packed)),
        b"deflate" if has_zlib_header(packed) => Box::new(ZlibDecoder::new(packed)),
        b"deflate" => Box::new(DeflateDecoder::new(packed)),
        b"zstd" => Box::new(zstd::Decoder::with_buffer(packed)?),
        b"br" => return Err(io::ErrorKind::Unsupported.into()),
        // Some servers put a character set here.
        _ => Box::new(packed),
    };
    let mut bytes = Vec::new();
    reader.take(LARGEST as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// HTTP asks for one, and some servers leave it out. It names method 8, and is a multiple of 31.
fn has_zlib_header(packed: &[u8]) -> bool {
    packed.first_chunk().is_some_and(|&header: &[u8; 2]| {
        header[0] & 0xf == 8 && u16::from_be_bytes(header).is_multiple_of(31)
    })
}
