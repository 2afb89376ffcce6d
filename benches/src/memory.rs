//! Watches the memory of a process that is not file mappings. Linux only.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

/// The highest of samples that are taken every two milliseconds.
pub struct Peak(Arc<AtomicU64>);

fn anonymous_kib(process: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line
        .context("the system does not report anonymous memory")?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}

impl Peak {
    /// Starts sampling this process.
    pub fn watch() -> Result<Self> {
        Self::of_process(std::process::id())
    }

    /// Samples another, until it ends.
    pub fn of_process(process: u32) -> Result<Self> {
        let peak = Arc::new(AtomicU64::new(anonymous_kib(process)?));
        let shared = Arc::clone(&peak);
        thread::spawn(move || {
            while let Ok(kib) = anonymous_kib(process) {
                shared.fetch_max(kib, Ordering::Relaxed);
                thread::sleep(Duration::from_millis(2));
            }
        });
        Ok(Self(peak))
    }

    /// The peak since the last call.
    pub fn take_mib(&self) -> u64 {
        self.0.swap(0, Ordering::Relaxed).div_ceil(1024)
    }
}
