//! Messages over a channel, each after its length. The two ends take turns, so none follows another unasked.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::wire::Wire;
use crate::fs::Channel;

const LEN_BYTES: usize = size_of::<u32>();
const USUAL_BYTES: usize = 4 << 10;
const KEPT_BYTES: usize = 1 << 20;

pub(super) struct Connection {
    pub channel: Arc<dyn Channel>,
    /// Holds the message that is being sent, or the first `received` bytes of one that is arriving.
    buffer: Vec<u8>,
    received: usize,
}

pub(super) fn is_slow(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

impl Connection {
    pub fn new(channel: Arc<dyn Channel>) -> Self {
        Self { channel, buffer: Vec::new(), received: 0 }
    }

    /// After an error the other end has no whole message. `may_wait` is asked whenever that takes nothing for a while.
    pub fn send<'a>(
        &mut self,
        message: &impl Wire<'a>,
        may_wait: impl Fn() -> bool,
    ) -> io::Result<()> {
        self.buffer.clear();
        self.buffer.resize(LEN_BYTES, 0);
        message.put(&mut self.buffer);
        let len = u32::try_from(self.buffer.len() - LEN_BYTES).unwrap_or(u32::MAX);
        self.buffer[..LEN_BYTES].copy_from_slice(&len.to_le_bytes());
        let mut rest = &self.buffer[..];
        while !rest.is_empty() {
            match self.channel.write(rest) {
                Err(error) if is_slow(&error) && may_wait() => {}
                written => rest = &rest[written?..],
            }
        }
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BYTES);
        self.received = 0;
        Ok(())
    }

    /// Waits for the start of a message, and takes no memory for the rest.
    pub fn await_message(&mut self) -> io::Result<usize> {
        while self.received < LEN_BYTES {
            self.read_up_to(USUAL_BYTES)?;
        }
        Ok(LEN_BYTES.saturating_add(u32::from_le_bytes(self.buffer.as_chunks().0[0]) as usize))
    }

    /// The message that has come since the last was sent. If that [is slow](is_slow), another call goes on with it.
    pub fn receive(&mut self, max_bytes: usize) -> io::Result<&[u8]> {
        let end = self.await_message()?;
        if end - LEN_BYTES > max_bytes || self.received > end {
            return Err(ErrorKind::InvalidData.into());
        }
        while self.received < end {
            // The length is believed only as far as bytes have come.
            self.read_up_to(end.min(2 * self.received + USUAL_BYTES))?;
        }
        Ok(&self.buffer[LEN_BYTES..end])
    }

    fn read_up_to(&mut self, end: usize) -> io::Result<()> {
        self.buffer.resize(self.buffer.len().max(end), 0);
        let len = self.channel.read(&mut self.buffer[self.received..end])?;
        self.received += len;
        if len > 0 { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}
