// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queues created through uverbs' ioctl, with attributes that the libraries do not send yet.
//!
//! They last until their context closes.

use std::sync::{atomic::Ordering::Relaxed, Arc};

use nix::errno::Errno;

use super::{raw::has_mthca_abi, sys, Buffer, Cq, Pages, Pd, QpSpec, Result};

const PAGE_SIZE: usize = 4096;
/// The attributes for both rings of a QP, for that of its receives, and for that of its sends.
pub const QP_BUFFERS: [u16; 3] = [15, 16, 17];

/// Zeroed pages. The kernel keeps them pinned for as long as a queue uses them.
pub struct Ring(Arc<Buffer>);

impl Ring {
    pub fn new(pages: usize) -> Result<Self> {
        Buffer::new(pages * PAGE_SIZE, Pages::Small).map(Self)
    }

    pub fn word(&self, offset: usize) -> u32 {
        u32::from_be_bytes([0, 1, 2, 3].map(|byte| self.0.bytes()[offset + byte].load(Relaxed)))
    }

    fn extent(&self) -> [u64; 2] {
        let bytes = self.0.bytes();
        [bytes.as_ptr() as u64, bytes.len() as u64]
    }

    /// A `struct ib_uverbs_buffer_desc`.
    fn descriptor(&self) -> Value {
        const BY_ADDRESS: u64 = 1;
        let [address, length] = self.extent();
        Value::Block(vec![BY_ADDRESS, 0, address, length], 32)
    }
}

/// The two ways to name a CQ's ring.
#[derive(Clone, Copy)]
pub enum Naming {
    AddressAndLength,
    Descriptor,
}

enum Value {
    Object(u32),
    Word(u32),
    Long(u64),
    /// This many bytes, for the kernel to read or to write.
    Block(Vec<u64>, u16),
}

fn output(bytes: u16) -> Value {
    Value::Block(vec![0; usize::from(bytes).div_ceil(8)], bytes)
}

/// Calls the first method of `object`, and returns the handle that it makes in attribute 0.
fn create(pd: &Pd, object: u64, mut attributes: Vec<(u16, Value)>) -> Result<u32> {
    const IOCTL: nix::libc::c_ulong = nix::request_code_readwrite!(0x1b, 1, 24);
    // Without it, a kernel ignores an attribute that it does not know.
    const MANDATORY: u64 = 1 << 32;
    let driver = if has_mthca_abi() { 5 } else { 2 };
    attributes.insert(0, (0, Value::Object(0)));
    let count = attributes.len() as u64;
    let mut request = vec![
        (24 + 16 * count) | (object << 16) | (count << 48),
        0,
        driver,
    ];
    for (id, value) in &mut attributes {
        let (length, data) = match value {
            Value::Object(handle) => (0, (*handle).into()),
            Value::Word(word) => (4, (*word).into()),
            Value::Long(long) => (8, *long),
            Value::Block(block, length) => (*length, block.as_mut_ptr() as u64),
        };
        request.extend([u64::from(*id) | (u64::from(length) << 16) | MANDATORY, data]);
    }
    // SAFETY: The context is live. The kernel writes to the request and to its blocks, within their
    // lengths, and the adapter only to a `Ring`, whose bytes are atomic.
    let status = unsafe { nix::libc::ioctl((*pd.device.0 .0).cmd_fd, IOCTL, request.as_mut_ptr()) };
    Errno::result(status).map(|_| request[4] as u32)
}

fn handle_of(cq: &Cq) -> Value {
    // SAFETY: The CQ is live.
    Value::Object(unsafe { (*cq.handle.0).handle })
}

fn domain(pd: &Pd) -> Value {
    // SAFETY: The PD is live.
    Value::Object(unsafe { (*pd.handle.0).handle })
}

/// Its data for the driver is that of the mlx4 ABI, with a doorbell record but no ring.
pub fn create_cq(pd: &Pd, entries: u32, ring: Option<(Naming, &Ring)>) -> Result<u32> {
    let record = Ring::new(1)?;
    let mut attributes = vec![
        (1, Value::Word(entries)),
        (2, Value::Long(0)),
        (4, Value::Word(0)),
        (6, output(4)),
        (0x1000, Value::Block(vec![0, record.extent()[0]], 16)),
        (0x1001, output(8)),
    ];
    match ring {
        Some((Naming::AddressAndLength, ring)) => {
            attributes.extend([8, 9].into_iter().zip(ring.extent().map(Value::Long)))
        }
        Some((Naming::Descriptor, ring)) => attributes.push((12, ring.descriptor())),
        None => {}
    }
    create(pd, 3, attributes)
}

pub fn create_qp(spec: &QpSpec, ring: Option<(u16, &Ring)>) -> Result<u32> {
    let mut attributes = vec![
        (2, domain(&spec.pd)),
        (4, handle_of(&spec.send_cq)),
        (5, handle_of(&spec.recv_cq)),
        (7, Value::Long(0)),
        (8, Value::Block(vec![0x1_0000_0001, 0x1_0000_0001, 0], 20)),
        (9, Value::Long(sys::IBV_QPT_RC.into())),
        (13, output(20)),
        (14, output(4)),
    ];
    attributes.extend(ring.map(|(id, ring)| (id, ring.descriptor())));
    create(&spec.pd, 4, attributes)
}

pub fn create_srq(pd: &Pd, ring: Option<&Ring>) -> Result<u32> {
    let mut attributes = vec![
        (1, domain(pd)),
        (4, Value::Long(0)),
        (5, Value::Word(7)),
        (6, Value::Word(1)),
        (7, Value::Word(0)),
        (9, Value::Long(sys::IBV_SRQT_BASIC.into())),
        (11, output(4)),
        (12, output(4)),
    ];
    attributes.extend(ring.map(|ring| (14, ring.descriptor())));
    create(pd, 5, attributes)
}

/// Runs `body` while the library names the CQ `handle` to the kernel where it means `cq`.
pub fn in_place_of<T>(cq: &Cq, handle: u32, body: impl FnOnce() -> T) -> T {
    // SAFETY: The CQ is live, and the library only copies the field into its requests. The cases
    // that call this have one thread.
    let swap = |handle| unsafe { (&raw mut (*cq.handle.0).handle).replace(handle) };
    let own = swap(handle);
    let outcome = body();
    swap(own);
    outcome
}
