// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

mod attachment;
mod completion;
mod idle;
mod kernel_cq;
mod members;
mod resize;
pub(crate) mod status;

pub(crate) use attachment::Attachment;
pub(crate) use idle::IdleCq;
pub(crate) use kernel_cq::KernelCq;
pub(crate) use resize::{
    Requester,
    Statistics, //
};

use crate::{
    abi::{
        self,
        refuse_user_queue,
        User,
        UserRecords, //
    },
    chip::Chip,
    debugfs::CqFiles,
    entries::{
        Entries,
        Entry, //
    },
    events::CqListener,
    firmware::{
        Firmware,
        Undo, //
    },
    hardware::Hardware,
    log2,
    numbers::Number,
    qp::{
        Geometry,
        WorkQueue, //
    },
    records::{
        DoorbellRecords,
        Doorbells,
        Queue, //
    },
    registry::Listing,
    verbs::Verbs, //
};
use hca::{
    command::Opcode,
    connectx::ArmCommand,
    wqe::Syndrome,
    Layout, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma::{
    cq::{
        CqFlag,
        CqFlags,
        CqInit, //
    },
    wc::Wc, //
};
use ring::Progress;

/// What goes into the context of a new CQ.
pub(crate) struct Setup<'a, C: DoorbellRecords> {
    pub(crate) cqn: u32,
    pub(crate) map: &'a C::RingMap,
    pub(crate) log_size: u8,
    pub(crate) doorbells: Doorbells,
    pub(crate) eqn: u8,
    pub(crate) error_eqn: u8,
    pub(crate) timestamps: bool,
}

/// The work request that a completion is for.
pub(crate) struct Origin {
    pub(crate) qpn: u32,
    pub(crate) is_send: bool,
    /// For [`CompletionQueues::slot_index`].
    pub(crate) position: u32,
}

/// How a chip's completion queues work.
pub(crate) trait CompletionQueues: DoorbellRecords {
    type CqContext: Layout;

    /// The modifier that makes MODIFY_CQ a resize.
    const RESIZE_MODIFIER: u8;

    /// Whether a receive's completion says which request it is for, other than on an SRQ.
    const NAMES_RECEIVES: bool;

    /// A bit for each word that matters in the success of a connection, other than the first,
    /// which has the QP's number.
    const CONNECTED_WORDS: u8;

    const HAS_MODERATION: bool;

    /// The bytes in a slot.
    fn cqe_size(hardware: &Hardware<Self>) -> u32;

    /// The frequency of the clock that can stamp completions, if there is one.
    fn clock_khz(_hardware: &Hardware<Self>) -> Option<u64> {
        None
    }

    fn cq_context(setup: &Setup<'_, Self>) -> Self::CqContext;

    /// The mailbox that moves a CQ to another ring.
    fn resize_context(map: &Self::RingMap, log_size: u8) -> Self::CqContext;

    fn moderate(_hardware: &Hardware<Self>, _cqn: u32, _count: u16, _period: u16) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Tells the adapter that slots are free again.
    fn report(firmware: &Firmware, records: &Self::Records, progress: Progress);

    /// Asks for an event. It comes at once if there are entries beyond the last report.
    fn arm(
        firmware: &Firmware,
        cqn: u32,
        records: &Self::Records,
        sequence: impl FnOnce() -> u8,
        command: ArmCommand,
    );

    fn origin(cqe: &Entry) -> Origin;

    /// Like [`Origin::is_send`], but of no meaning for an error.
    #[inline(always)]
    fn is_successful_send(cqe: &Entry) -> bool {
        Self::origin(cqe).is_send
    }

    /// The slot that `position` names in a queue. It may be out of range.
    fn slot_index(position: u32, geometry: &Geometry) -> u32;

    /// These give `None` unless the entry is a success of that kind.
    fn decode_send(cqe: &Entry) -> Option<Wc>;

    fn decode_receive(cqe: &Entry) -> Option<Wc>;

    /// Adds what only the receipt of a datagram defines: its source, keys and checksums.
    fn decode_datagram(cqe: &Entry, wc: Wc) -> Wc;

    /// The syndrome and the vendor's syndrome, if the entry is an error.
    fn decode_error(cqe: &Entry) -> Option<(Syndrome, u8)>;

    /// The completion that an error entry also stands for, after that of the request at `counter`,
    /// which is not the newest.
    #[inline]
    fn next_in_chain<const N: usize>(
        _cqe: &Entry,
        _queue: &WorkQueue<N>,
        _counter: u32,
    ) -> Option<Entry> {
        None
    }
}

/// What kernel and user CQs have alike.
pub(crate) struct Identity<C> {
    listener: Arc<CqListener>,
    /// Those of all the adapter's CQs.
    totals: Arc<Statistics>,
    number: Number,
    hardware: Arc<Hardware<C>>,
}

struct UserRing<C: Chip> {
    map: C::RingMap,
    slots: u32,
}

struct UserCq<C: Chip> {
    /// Also serialises resizes.
    ring: Pin<KBox<Mutex<UserRing<C>>>>,
    _records: UserRecords,
    identity: Identity<C>,
}

enum Owner<C: Chip> {
    Kernel(Arc<KernelCq<C>>),
    User(UserCq<C>),
}

/// A CQ as a verbs object.
pub(crate) struct Cq<C: Chip> {
    files: Option<CqFiles>,
    _lent: Undo,
    _listing: Listing<CqListener>,
    owner: Owner<C>,
}

impl<C: Chip> Cq<C> {
    pub(crate) fn new(verbs: &Verbs<C>, init: &CqInit<'_, Verbs<C>>) -> Result<Self> {
        let hardware = &verbs.hardware;
        // A kernel completion has no room for a timestamp, and needs the fields that one replaces.
        let can_stamp = init.user.is_some() && C::clock_khz(hardware).is_some();
        let allowed = CqFlags::empty().with(CqFlag::TimestampCompletion, can_stamp);
        if !allowed.contains_all(init.flags) {
            return Err(EOPNOTSUPP);
        }
        let slots = hardware.limits().cq_slots(init.cqe)?;
        let eqn = *verbs
            .eqs
            .completion
            .get(init.comp_vector as usize)
            .ok_or(EINVAL)?;

        let registry = verbs
            .listeners
            .cqs
            .get(init.comp_vector as usize)
            .ok_or(EINVAL)?;
        let identity = Identity {
            listener: Arc::new(CqListener::new(init.handle.clone()), GFP_KERNEL)?,
            totals: verbs.resizes.clone(),
            number: hardware.tables.cqs.take()?,
            hardware: hardware.clone(),
        };
        let cqn = identity.number.get();
        let context_of = |map: &C::RingMap, doorbells| {
            C::cq_context(&Setup {
                cqn,
                map,
                log_size: log2(slots),
                doorbells,
                eqn,
                error_eqn: verbs.eqs.asynchronous,
                timestamps: init.flags.contains(CqFlag::TimestampCompletion),
            })
        };

        let (context, owner) = match init.user {
            None => {
                let entries = Entries::new(hardware, slots, C::cqe_size(hardware))?;
                let records = C::records(hardware, Queue::Cq, cqn)?;
                let context = context_of(&entries.map, hardware.kernel_doorbells(&records));
                (
                    context,
                    Owner::Kernel(KernelCq::new(identity, entries, records, init.cqe)?),
                )
            }
            Some(user) => {
                let size = ring_size(hardware, slots);
                let queue = C::user_cq(hardware, user, init.buffer.take(), size)?;
                let context = context_of(&queue.map, queue.records.doorbells);
                let ring = UserRing {
                    map: queue.map,
                    slots,
                };
                let cq = UserCq {
                    ring: KBox::pin_init(new_mutex!(ring), GFP_KERNEL)?,
                    _records: queue.records,
                    identity,
                };
                (context, Owner::User(cq))
            }
        };

        let listing = registry.insert(cqn, owner.identity().listener.clone())?;
        let mut cq = Self {
            files: None,
            _lent: hardware.lend([Opcode::SW2HW_CQ, Opcode::HW2SW_CQ], cqn, &context)?,
            _listing: listing,
            owner,
        };
        init.handle.set_cqe(slots - 1)?;
        if let Some(user) = init.user {
            abi::respond_with_number(user.udata, cqn)?;
        }
        if let Owner::Kernel(queue) = &cq.owner {
            cq.files = Some(verbs.files.add_cq(cqn, queue, init.owner)?);
        }
        Ok(cq)
    }

    pub(crate) fn number(&self) -> u32 {
        self.owner.identity().number.get()
    }

    #[inline]
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelCq<C>>> {
        match &self.owner {
            Owner::Kernel(queue) => Ok(queue),
            Owner::User(_) => refuse_user_queue(),
        }
    }

    pub(crate) fn resize_user(&self, entries: u32, user: User<'_, C>) -> Result {
        match &self.owner {
            Owner::User(queue) => queue.resize(entries, user),
            Owner::Kernel(_) => Err(EINVAL),
        }
    }
}

impl<C: Chip> Drop for Cq<C> {
    fn drop(&mut self) {
        // Once the files are gone, no resize can start.
        self.files = None;
        if let Owner::Kernel(queue) = &self.owner {
            queue.wait_for_resize();
        }
    }
}

impl<C: Chip> Owner<C> {
    fn identity(&self) -> &Identity<C> {
        match self {
            Self::Kernel(queue) => &queue.identity,
            Self::User(queue) => &queue.identity,
        }
    }
}

fn ring_size<C: Chip>(hardware: &Hardware<C>, slots: u32) -> u64 {
    u64::from(slots) * u64::from(C::cqe_size(hardware))
}
