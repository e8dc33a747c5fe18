// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries connections between a guest and the lab over the agent's one port.

use crate::protocol::Ticket;
use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

const CHUNK_BYTES: usize = 64 << 10;

/// One side's ends of the connections. An empty chunk closes one.
#[derive(Clone, Default)]
pub struct Tunnels(Arc<Mutex<HashMap<Ticket, Sender<Vec<u8>>>>>);

impl Tunnels {
    /// Has `forward` take all that `stream` sends to the other side.
    pub fn open(
        &self,
        ticket: Ticket,
        stream: UnixStream,
        forward: impl Fn(Vec<u8>) + Send + 'static,
    ) {
        let (sender, chunks) = mpsc::channel::<Vec<u8>>();
        self.0.lock().unwrap().insert(ticket, sender);
        let (reader, tunnels) = (Arc::new(stream), self.clone());
        let writer = reader.clone();
        // A thread writes, so that a peer that does not read cannot stall the port.
        thread::spawn(move || {
            let _ = chunks.iter().try_for_each(|it| (&*writer).write_all(&it));
            writer.shutdown(Shutdown::Both)
        });
        thread::spawn(move || {
            let mut bytes = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = (&*reader).read(&mut bytes) {
                forward(bytes[..length].to_vec());
            }
            forward(Vec::new());
            tunnels.deliver(ticket, Vec::new());
        });
    }

    /// Takes a chunk from the other side.
    pub fn deliver(&self, ticket: Ticket, bytes: Vec<u8>) {
        let mut open = self.0.lock().unwrap();
        if bytes.is_empty() || open.get(&ticket).is_some_and(|it| it.send(bytes).is_err()) {
            open.remove(&ticket);
        }
    }

    /// Closes every connection, as when the other side has died.
    pub fn close_all(&self) {
        self.0.lock().unwrap().clear();
    }
}
