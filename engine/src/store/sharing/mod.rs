//! Lets any number of handles, in any processes, use one store.
//!
//! The first that may write is the *owner*, and alone changes files. Every other is a *guest*. A guest reads
//! the files itself, and [follows](follower) the log as far as [`LIVE`](crate::files::live) says. It registers
//! nowhere, so it holds nobody back. It [asks](guest) the owner for every change, through a socket in the
//! folder, and the owner [checks](requests) each request and makes the change in its usual way. When the owner
//! has gone, a guest [takes over](takeover).

mod commits;
mod connection;
mod follower;
mod guest;
mod host;
mod protocol;
mod requests;
mod takeover;
mod unsynced;
mod wire;

use std::sync::atomic::{AtomicBool, Ordering};

pub(super) use self::commits::GuestLoad;
use self::follower::Following;
pub(super) use self::follower::await_healing;
use self::guest::Link;
use self::host::Host;
#[cfg(feature = "internals")]
pub use self::host::is_owner_silent;
pub use self::host::owner_stats;
pub(super) use self::protocol::{MAX_IDS, Request};
use super::Store;

#[derive(Default)]
pub(super) struct Sharing {
    /// It is only ever cleared once the store is open.
    is_guest: AtomicBool,
    following: Following,
    link: Link,
    host: Host,
}

impl Store {
    #[inline]
    pub fn is_guest(&self) -> bool {
        self.sharing.is_guest.load(Ordering::Acquire)
    }
}
