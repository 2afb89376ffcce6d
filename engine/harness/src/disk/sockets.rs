//! Connections between the processes of a simulated machine.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use kindred_db::internals::{CHANNEL_PATIENCE, Channel};
use parking_lot::{Condvar, Mutex};

use super::SimDisk;

#[derive(Default)]
pub(super) struct Pipe {
    /// What each end has yet to read.
    inboxes: Mutex<[Inbox; 2]>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    bytes: VecDeque<u8>,
    takes_no_more: bool,
}

impl Pipe {
    /// Each end still reads what it has been sent.
    pub fn close(&self) {
        self.inboxes.lock().iter_mut().for_each(|inbox| inbox.takes_no_more = true);
        self.has_changed.notify_all();
    }
}

pub(super) struct SimChannel {
    pub disk: SimDisk,
    pub pipe: Arc<Pipe>,
    pub end: usize,
}

impl Channel for SimChannel {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut inboxes = self.pipe.inboxes.lock();
        let is_waiting =
            |all: &mut [Inbox; 2]| all[self.end].bytes.is_empty() && !all[self.end].takes_no_more;
        match self.pipe.has_changed.wait_while_for(&mut inboxes, is_waiting, CHANNEL_PATIENCE) {
            waited if waited.timed_out() => Err(ErrorKind::WouldBlock.into()),
            _ => inboxes[self.end].bytes.read(buffer),
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        // A process that dies here has closed the pipe.
        self.disk.0.lock().survives(self.disk.1);
        let inbox = &mut self.pipe.inboxes.lock()[1 - self.end];
        if inbox.takes_no_more {
            return Err(ErrorKind::BrokenPipe.into());
        }
        inbox.bytes.extend(bytes);
        self.pipe.has_changed.notify_all();
        Ok(bytes.len())
    }

    fn refuse_more(&self) {
        self.pipe.inboxes.lock()[self.end].takes_no_more = true;
        self.pipe.has_changed.notify_all();
    }
}

impl Drop for SimChannel {
    fn drop(&mut self) {
        self.pipe.close();
    }
}
