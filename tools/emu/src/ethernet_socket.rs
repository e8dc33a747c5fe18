// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A port of the Ethernet switch on a Unix stream socket, as QEMU's `-netdev stream` expects it.
//!
//! Each frame follows its length, a big-endian 32-bit number, and has no FCS. One thread reads and
//! one writes, and neither holds the fabric while it waits for the peer.

use std::convert::Infallible;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fabric::Fabric;

/// More than QEMU ever sends. A longer frame means that the peer speaks something else.
const MAX_LENGTH: usize = 128 << 10;
/// How soon a frame that the switch had no room for is offered again.
const RETRY: Duration = Duration::from_millis(1);

/// A fabric that several threads use.
pub trait SharedFabric: Send + Sync + 'static {
    fn access<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T;
}

/// Adds the port, and serves one peer after another in the background.
pub fn serve(listener: UnixListener, fabric: Arc<impl SharedFabric>) {
    // One wake-up that is pending stands for any number.
    let (wake, woken) = mpsc::sync_channel(1);
    let notify = move || wake.try_send(()).unwrap_or_default();
    let outlet = fabric.access(|it| it.add_outlet(Box::new(notify.clone())));
    thread::spawn(move || {
        for peer in listener.incoming().flatten() {
            let has_left = AtomicBool::new(false);
            fabric.access(|it| it.connect_outlet(outlet, true));
            thread::scope(|scope| {
                scope.spawn(|| {
                    let Err(error) = read_frames(&peer, &*fabric, outlet);
                    log::info!("Ethernet socket {outlet}: the peer went away: {error}");
                    has_left.store(true, Ordering::Release);
                    notify();
                    // This ends a write that is blocked.
                    peer.shutdown(Shutdown::Both).ok();
                });
                if write_frames(&peer, &*fabric, outlet, &woken, &has_left).is_err() {
                    peer.shutdown(Shutdown::Both).ok();
                }
            });
            fabric.access(|it| it.connect_outlet(outlet, false));
        }
    });
}

fn read_frames(
    peer: &UnixStream,
    fabric: &impl SharedFabric,
    outlet: usize,
) -> io::Result<Infallible> {
    let (mut peer, mut frame) = (BufReader::new(peer), Vec::new());
    loop {
        let mut length = [0; 4];
        peer.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_LENGTH {
            return Err(io::Error::other(format!("a frame of {length} bytes")));
        }
        frame.resize(length, 0);
        peer.read_exact(&mut frame)?;
        while !fabric.access(|it| it.offer_frame(outlet, &frame)) {
            thread::sleep(RETRY);
        }
    }
}

fn write_frames(
    peer: &UnixStream,
    fabric: &impl SharedFabric,
    outlet: usize,
    woken: &Receiver<()>,
    has_left: &AtomicBool,
) -> io::Result<()> {
    let mut peer = BufWriter::new(peer);
    while woken.recv().is_ok() && !has_left.load(Ordering::Acquire) {
        for frame in fabric.access(|it| it.take_frames(outlet)) {
            peer.write_all(&(frame.bytes().len() as u32).to_be_bytes())?;
            peer.write_all(frame.bytes())?;
        }
        peer.flush()?;
    }
    Ok(())
}
