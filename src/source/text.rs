//! Reads a file that the user names as UTF-8, whatever its encoding, and gives up on one that never ends.

use std::borrow::Borrow;
use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

pub(super) const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// The limit on unpacked size. Real logs hold some hundred megabytes, but 1 MB of gzip can unpack to 1 GB.
const LARGEST_UNPACKED: ByteSize = ByteSize::gib(1);
/// A command that makes a small file is done long before this, and a pipe with no writer never is.
const PIPE_TIMEOUT: Duration = Duration::from_secs(8);

/// Reads a whole file. Fails if it is larger than `largest`.
pub fn read(path: &Path, largest: ByteSize) -> io::Result<String> {
    read_all(open(path)?, largest)
}

pub fn read_all(input: impl Read, largest: ByteSize) -> io::Result<String> {
    let mut bytes = Vec::new();
    let refusal = format!("it is too large (over {largest})");
    Limited { input, room: Cell::new(largest.as_u64()), refusal }.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Reading a pipe that does not end fails with [`ErrorKind::TimedOut`].
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    open_until(path, Deadline::soon())
}

pub fn open_until(path: &Path, deadline: Deadline) -> io::Result<Box<dyn BufRead>> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_file() {
        decode(File::open(path)?)
    } else if kind.is_fifo() {
        let path = path.to_owned();
        decode(Pipe::new(move || File::open(path), deadline))
    } else {
        Err(io::Error::other(if kind.is_dir() { "it is a folder" } else { "it is a device, not a file" }))
    }
}

pub fn standard_input(deadline: Deadline) -> io::Result<Box<dyn BufRead>> {
    decode(Pipe::new(|| Ok(io::stdin()), deadline))
}

/// A byte-order mark picks the encoding: PowerShell's `>` writes UTF-16.
pub fn decode(input: impl Read + 'static) -> io::Result<Box<dyn BufRead>> {
    let mut input = BufReader::new(input);
    let unpacked: Box<dyn Read> = if input.fill_buf()?.starts_with(GZIP_MAGIC) {
        let refusal = format!("it unpacks to over {LARGEST_UNPACKED}. Unpack it first");
        let room = Cell::new(LARGEST_UNPACKED.as_u64());
        Box::new(Limited { input: MultiGzDecoder::new(input), room, refusal })
    } else {
        Box::new(input)
    };
    let mut unpacked = BufReader::new(unpacked);
    if is_binary(unpacked.fill_buf()?) {
        return Err(io::Error::other("it is not text"));
    }
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked);
    Ok(Box::new(BufReader::new(text)))
}

/// A binary file has NULs before any line ends. A log that was truncated under its writer starts with a
/// run of them, and a stray one spoils no text.
fn is_binary(head: &[u8]) -> bool {
    let is_utf16 = matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let first_line = head.iter().skip_while(|byte| **byte == 0).take_while(|byte| **byte != b'\n');
    !is_utf16 && first_line.filter(|byte| **byte == 0).count() > 1
}

/// Like [`Read::take`], but fails at the limit.
pub struct Limited<R, Room> {
    pub input: R,
    /// The bytes that may still come. A caller that lends a `&Cell` can refill it between reads.
    pub room: Room,
    pub refusal: String,
}

impl<R: Read, Room: Borrow<Cell<u64>>> Read for Limited<R, Room> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (length, room) = (self.input.read(buffer)?, self.room.borrow());
        room.set(room.get().checked_sub(length as u64).ok_or_else(|| io::Error::other(&*self.refusal))?);
        Ok(length)
    }
}

/// The time at which reading a pipe times out. The reader may keep a clone, and move it.
#[derive(Clone)]
pub struct Deadline(Rc<Cell<Option<Instant>>>);

impl Deadline {
    pub fn soon() -> Self {
        Self(Rc::new(Cell::new(Some(Instant::now() + PIPE_TIMEOUT))))
    }

    pub fn none() -> Self {
        Self(Rc::default())
    }

    pub fn set(&self, time: Instant) {
        self.0.set(Some(time));
    }

    pub fn lift(&self) {
        self.0.set(None);
    }
}

/// A pipe that is opened and read on its own thread, because both steps can block for ever.
pub struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    deadline: Deadline,
}

impl Pipe {
    pub fn new<R: Read>(open: impl FnOnce() -> io::Result<R> + Send + 'static, deadline: Deadline) -> Self {
        let (sender, chunks) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            open().and_then(|input| forward(input, &sender)).or_else(|error| sender.send(Err(error)))
        });
        Self { chunks, chunk: Cursor::default(), deadline }
    }
}

/// Sends `input` in chunks until it ends, or until the receiver is dropped.
fn forward(mut input: impl Read, sender: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    /// What a pipe holds on Linux.
    const CHUNK: usize = 64 << 10;
    let mut buffer = vec![0; CHUNK];
    while let length @ 1.. = input.read(&mut buffer)?
        && sender.send(Ok(buffer[..length].to_vec())).is_ok()
    {}
    Ok(())
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty() {
            let left = (self.deadline.0.get())
                .map_or(Some(Duration::MAX), |deadline| deadline.checked_duration_since(Instant::now()));
            match left.ok_or(RecvTimeoutError::Timeout).and_then(|left| self.chunks.recv_timeout(left)) {
                Ok(chunk) => self.chunk = Cursor::new(chunk?),
                Err(RecvTimeoutError::Disconnected) => {}
                Err(RecvTimeoutError::Timeout) => {
                    let seconds = PIPE_TIMEOUT.as_secs();
                    let refusal =
                        format!("it is a pipe that has not ended after {seconds} s. Save it to a file");
                    return Err(io::Error::new(ErrorKind::TimedOut, refusal));
                }
            }
        }
        self.chunk.read(buffer)
    }
}
