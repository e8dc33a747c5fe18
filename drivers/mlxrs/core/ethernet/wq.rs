// SPDX-License-Identifier: GPL-2.0

//! Receive work queues: the raw packet QPs over which another spreads frames.
//!
//! The adapter has no indirection table, and adds a hash to a QPN. So these are numbered from
//! aligned ranges. And verbs give them no port, so each takes that of the QPs that spread over it.

use crate::{
    address::RingAddress,
    hca::Hca,
    id::allocator::Id,
    qp::{
        state::HwQp,
        transition::{
            QpChange,
            QpSetup, //
        }, //
    }, //
};
use hca::qp::QpState;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

struct Control {
    hw: HwQp,
    /// A queue that is ready waits in INIT until it has a port.
    state: QpState,
    /// The port of its users, or that it has started on.
    port: u8,
    users: u32,
}

impl Control {
    fn advance(&mut self, hca: &Hca, to: QpState) -> Result {
        let change = QpChange {
            port: Some(self.port),
            ..QpChange::default()
        };
        self.hw.modify(hca, (self.state, to), &change)?;
        self.state = to;
        Ok(())
    }

    fn reset(&mut self) {
        self.hw.reset();
        self.state = QpState::RESET;
    }
}

/// A receive work queue. [Reset](Self::reset) it before its memory goes.
#[pin_data]
pub struct Wq {
    #[pin]
    control: Mutex<Control>,
    /// Its CQ, which a QP that spreads frames must also name.
    pub cqn: u32,
    /// Likewise, its ring.
    pub ring: RingAddress,
    hca: Arc<Hca>,
}

impl Wq {
    /// Has the adapter forget it.
    pub fn reset(&self) {
        self.control.lock().reset();
    }

    /// Lets it receive, as soon as it has a port. `EINVAL` if it has been stopped and not reset.
    pub fn start(&self) -> Result {
        let mut control = self.control.lock();
        match control.state {
            QpState::RESET => control.advance(&self.hca, QpState::INIT)?,
            QpState::ERROR => return Err(EINVAL),
            _ => return Ok(()),
        }
        if control.users == 0 {
            return Ok(());
        }
        let result = control.advance(&self.hca, QpState::RTR);
        result.inspect_err(|_| control.reset())
    }

    /// Flushes its requests. `EINVAL` if it is in reset.
    pub fn stop(&self) -> Result {
        let mut control = self.control.lock();
        match control.state {
            QpState::RESET => Err(EINVAL),
            _ => control.advance(&self.hca, QpState::ERROR),
        }
    }

    /// Keeps it on `port` until the result is dropped. `EINVAL` if it is on the other port, which
    /// it only leaves with no users and by a reset.
    pub fn bind(self: &Arc<Self>, port: u8) -> Result<PortBinding> {
        let mut control = self.control.lock();
        if control.port != port && (control.users != 0 || control.state == QpState::RTR) {
            return Err(EINVAL);
        }
        control.port = port;
        control.users += 1;
        Ok(PortBinding(self.clone()))
    }
}

/// One QP's use of a [`Wq`]. Dropping it may sleep.
pub struct PortBinding(Arc<Wq>);

impl PortBinding {
    /// Lets the queue receive, if it has only been waiting for a port.
    pub fn start(&self) -> Result {
        let mut control = self.0.control.lock();
        match control.state {
            QpState::INIT => control.advance(&self.0.hca, QpState::RTR),
            _ => Ok(()),
        }
    }
}

impl Drop for PortBinding {
    fn drop(&mut self) {
        self.0.control.lock().users -= 1;
    }
}

struct Numbers {
    /// The range from which the next queue is numbered, and that number.
    open: Option<(Arc<Id>, u32)>,
    queues: RBTree<u32, Arc<Wq>>,
}

/// The receive work queues of one process.
#[pin_data]
pub struct WqTable {
    #[pin]
    numbers: Mutex<Numbers>,
}

impl WqTable {
    /// Starts with no queues.
    pub fn new() -> Result<Arc<Self>> {
        let numbers = Numbers {
            open: None,
            queues: RBTree::new(),
        };
        let table = pin_init!(Self { numbers <- new_mutex!(numbers) });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Takes the first number of a new range of `count`, a power of two. If that is 1, it goes on
    /// with the last range, unless that is used up or has lost a queue.
    pub fn reserve(self: &Arc<Self>, hca: &Hca, count: u16) -> Result<WqNumber> {
        let mut numbers = self.numbers.lock();
        let (range, number) = match numbers.open.take_if(|_| count == 1) {
            Some(open) => open,
            None => {
                let range = Arc::new(hca.tables.qps.alloc_range(count)?, GFP_KERNEL)?;
                let first = range.get();
                (range, first)
            }
        };
        let has_more = range.entries().contains(&(number + 1));
        numbers.open = has_more.then(|| (range.clone(), number + 1));
        Ok(WqNumber {
            table: self.clone(),
            range,
            number,
        })
    }

    /// The queue with that number.
    pub fn get(&self, number: u32) -> Option<Arc<Wq>> {
        self.numbers.lock().queues.get(&number).cloned()
    }
}

/// The number of a [`Wq`], and its place in a table. Dropping it may sleep.
pub struct WqNumber {
    table: Arc<WqTable>,
    range: Arc<Id>,
    number: u32,
}

impl WqNumber {
    /// The QPN.
    pub fn get(&self) -> u32 {
        self.number
    }

    /// Makes the queue that has this number, in reset. `port` is any that has RoCE.
    pub fn create(&self, hca: &Arc<Hca>, setup: QpSetup, port: u8) -> Result<Arc<Wq>> {
        let (cqn, ring) = (setup.receive_cqn, setup.ring);
        let control = Control {
            hw: HwQp::new(setup, port),
            state: QpState::RESET,
            port,
            users: 0,
        };
        let wq = pin_init!(Wq {
            control <- new_mutex!(control),
            cqn,
            ring,
            hca: hca.clone(),
        });
        let wq = Arc::pin_init(wq, GFP_KERNEL)?;
        let mut numbers = self.table.numbers.lock();
        (numbers.queues).try_create_and_insert(self.number, wq.clone(), GFP_KERNEL)?;
        Ok(wq)
    }
}

impl Drop for WqNumber {
    fn drop(&mut self) {
        let mut numbers = self.table.numbers.lock();
        numbers.queues.remove(&self.number);
        // Or else a range would stay taken after its last queue had gone.
        (numbers.open).take_if(|(range, _)| Arc::ptr_eq(range, &self.range));
    }
}
