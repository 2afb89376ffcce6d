//! Unix sockets in a store's folder. One thread accepts the connections of all a process's stores.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use parking_lot::Mutex;
use rustix::fs::{self as system, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix};
use rustix::net::{Shutdown, SocketFlags, SocketType};

use super::fork::{PerProcess, Uninherited};
use super::{Accept, CHANNEL_PATIENCE, Channel, Listener};

const BACKLOG: i32 = 256;

static ACCEPTOR: PerProcess<Mutex<Acceptor>> = PerProcess::new();

#[derive(Default)]
struct Acceptor {
    /// That of the accepting thread, once there is one.
    registry: Option<Registry>,
    listeners: BTreeMap<Token, Arc<(Uninherited, Accept)>>,
}

/// A short path that leads to the open file, wherever that has been moved. A socket's address is a
/// path of at most 107 bytes.
fn path_of(file: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn new_socket() -> io::Result<Uninherited> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(Uninherited::new(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?))
}

/// The socket of that name itself, and never what a link leads to.
fn find(folder: BorrowedFd<'_>, name: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let found = system::openat(folder, name, flags, Mode::empty())?;
    match FileType::from_raw_mode(system::fstat(&found)?.st_mode) {
        FileType::Socket => Ok(found),
        _ => Err(Errno::NOTSOCK.into()),
    }
}

pub(super) fn listen(
    folder: BorrowedFd<'_>,
    (name, like): (&Path, &Path),
    accept: Accept,
) -> io::Result<Listener> {
    let (socket, like) = (new_socket()?, system::statat(folder, like, AtFlags::empty())?);
    net::bind(socket.get()?, &SocketAddrUnix::new(path_of(folder).join(name))?)?;
    let bound = find(folder, name)?;
    let path = path_of(bound.as_fd());
    let _ = system::chown(&path, Some(Uid::from_raw(like.st_uid)), None);
    let has_group = system::chown(&path, None, Some(Gid::from_raw(like.st_gid))).is_ok();
    system::chmod(
        &path,
        Mode::from_raw_mode(like.st_mode & if has_group { 0o666 } else { 0o606 }),
    )?;
    net::listen(socket.get()?, BACKLOG)?;

    let shared = ACCEPTOR.get();
    let Acceptor { registry, listeners } = &mut *shared.lock();
    let registry = match registry {
        Some(registry) => registry,
        none => none.insert(start_accepting(Arc::clone(&shared))?),
    };
    let descriptor = socket.get()?.as_raw_fd();
    let token = Token(descriptor as usize);
    registry.register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
    listeners.insert(token, Arc::new((socket, accept)));
    Ok(Box::new(Registration(token)))
}

fn start_accepting(acceptor: Arc<Mutex<Acceptor>>) -> io::Result<Registry> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(64));
    let registry = poll.registry().try_clone()?;
    let accept_for_ever = move || {
        // Those that have connections waiting. No event comes again for one that found no descriptor.
        let mut ready = BTreeSet::new();
        loop {
            // It fails only for a signal.
            let _ = poll.poll(&mut events, (!ready.is_empty()).then_some(CHANNEL_PATIENCE));
            ready.extend(events.iter().map(Event::token));
            ready.retain(|token| {
                let listener = acceptor.lock().listeners.get(token).cloned();
                listener.is_some_and(|it| accept_all(&it.0, &it.1).kind() != ErrorKind::WouldBlock)
            });
        }
    };
    thread::Builder::new().name("kindred-accept".into()).spawn(accept_for_ever).map(|_| registry)
}

/// Gives the error that ends it.
fn accept_all(listener: &Uninherited, accept: &Accept) -> io::Error {
    let next =
        || channel(Uninherited::new(net::accept_with(listener.get()?, SocketFlags::CLOEXEC)?));
    loop {
        match next() {
            Ok(channel) => accept(channel),
            Err(error) => return error,
        }
    }
}

struct Registration(Token);

impl Drop for Registration {
    fn drop(&mut self) {
        // Closing the socket takes it out of the registry.
        let listener = ACCEPTOR.get().lock().listeners.remove(&self.0);
        drop(listener);
    }
}

pub(super) fn connect(folder: BorrowedFd<'_>, name: &Path) -> io::Result<Arc<dyn Channel>> {
    let (socket, found) = (new_socket()?, find(folder, name)?);
    // It does not block, so a listener that has stopped with a full backlog gives an error.
    net::connect(socket.get()?, &SocketAddrUnix::new(path_of(found.as_fd()))?)?;
    rustix::io::ioctl_fionbio(socket.get()?, false)?;
    channel(socket)
}

fn channel(socket: Uninherited) -> io::Result<Arc<dyn Channel>> {
    for timeout in [Timeout::Recv, Timeout::Send] {
        sockopt::set_socket_timeout(socket.get()?, timeout, Some(CHANNEL_PATIENCE))?;
    }
    Ok(Arc::new(OsChannel(socket)))
}

struct OsChannel(Uninherited);

impl Channel for OsChannel {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match net::recv(self.0.get()?, buffer, RecvFlags::empty()) {
            // Frequent signals would otherwise keep the wait from ever ending.
            Err(Errno::INTR) => Err(ErrorKind::WouldBlock.into()),
            other => Ok(other?.0),
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match net::send(self.0.get()?, bytes, SendFlags::NOSIGNAL) {
            Err(Errno::INTR) => Err(ErrorKind::WouldBlock.into()),
            other => Ok(other?),
        }
    }

    fn refuse_more(&self) {
        let _ = self.0.get().map(|socket| retry_on_intr(|| net::shutdown(socket, Shutdown::Read)));
    }
}
