// SPDX-License-Identifier: GPL-2.0

//! Creating and destroying completion queues.

use crate::{
    abi::{
        self,
        refuse_user_queue,
        UserAbi, //
    },
    chip::Chip,
    context::{
        Caller,
        Context,
        RecordPin, //
    },
    datapath::cq::{
        CqCommon,
        KernelCq, //
    },
    debugfs::{
        parse_size,
        QueueDir, //
    },
    device::Device,
    events::CqHandler,
    resize::{
        self,
        Requester,
        SizedRing, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mlxrs_core::{
    events::CqListener,
    hal::blocks::CqParams,
    records::{
        self,
        QueueKind, //
    },
    rings,
    undo::HwOwned, //
};
use queue::cq::{
    CqDoorbell,
    CqFormat, //
};
use rdma::{
    cq::{
        CqFlag,
        CqFlags,
        CqInit, //
    },
    Provider, //
};
use support::{
    debugfs::{
        DeviceDir,
        File, //
    },
    rcu::Table, //
};

/// The fields are in the order of teardown.
struct UserCq {
    /// Its lock also serialises resizes.
    ring: Pin<KBox<Mutex<SizedRing>>>,
    _records: [Option<RecordPin>; 2],
    common: CqCommon,
}

enum Owner<C: Chip> {
    Kernel(Arc<KernelCq<C>>),
    User(UserCq),
}

impl<C: Chip> Owner<C> {
    fn common(&self) -> &CqCommon {
        match self {
            Self::Kernel(cq) => &cq.common,
            Self::User(cq) => &cq.common,
        }
    }
}

/// A CQ as a verbs object.
pub(crate) struct Cq<C: Chip> {
    /// The debugfs files of a kernel CQ. Dropping them waits for reads and writes in progress.
    files: Option<QueueDir>,
    hw: HwOwned<Owner<C>>,
}

impl<C: Chip> Cq<C> {
    pub(crate) fn new(
        device: &Device<C>,
        init: &CqInit<'_, impl Provider<Context = Context>>,
    ) -> Result<Self> {
        let (hca, vector) = (&device.hca, init.comp_vector as usize);
        // A kernel completion has no room for a timestamp, and needs the fields that one replaces.
        let can_stamp = init.user.is_some() && hca.clock.is_some();
        if !CqFlags::empty()
            .with(CqFlag::TimestampCompletion, can_stamp)
            .contains_all(init.flags)
        {
            return Err(EOPNOTSUPP);
        }
        let (slots, cqe_size) = (hca.limits().cq_slots(init.cqe)?, hca.caps.cqe_size());
        let eqn = *device.eqs.completion.get(vector).ok_or(EINVAL)?;

        let id = hca.tables.cqs.alloc()?;
        let cqn = id.get();
        let listener = CqListener::new(CqHandler(init.handle.clone()), eqn);
        let (listing, listener) = Table::insert(&device.listeners.cqs, cqn, listener)?;
        let common = CqCommon {
            listener,
            totals: device.resizes.clone(),
            _listing: listing,
            cqn: id,
            hca: hca.clone(),
        };
        let (ring, doorbells, owner) = match init.user {
            None => {
                let entries =
                    rings::entries::<<C::Format as CqFormat>::Protocol>(hca, slots, cqe_size)?;
                let (uar, records, doorbells) =
                    records::alloc(hca, &device.queues, QueueKind::Cq, cqn)?;
                let ring = entries.0.map.address();
                let cq = KernelCq::new(
                    common,
                    entries,
                    CqDoorbell::new(uar, records, cqn),
                    init.cqe,
                )?;
                (ring, doorbells, Owner::Kernel(cq))
            }
            Some(user) => {
                let size = u64::from(slots) * u64::from(cqe_size);
                let (queue, doorbells) = C::Abi::cq(hca, &user, init.buffer.take(), size)?;
                let address = queue.ring.address();
                let ring = SizedRing {
                    ring: queue.ring,
                    slots,
                };
                let cq = UserCq {
                    ring: KBox::pin_init(new_mutex!(ring), GFP_KERNEL)?,
                    _records: queue.records,
                    common,
                };
                (address, doorbells, Owner::User(cq))
            }
        };

        let params = CqParams {
            cqn,
            ring,
            slots,
            doorbells,
            eqn,
            error_eqn: device.eqs.asynchronous,
            timestamps: init.flags.contains(CqFlag::TimestampCompletion),
        };
        let mut cq = Self {
            files: None,
            hw: mlxrs_core::cq::create(hca, &params, owner)?,
        };
        init.handle.set_cqe(slots - 1)?;
        match init.user {
            Some(user) => abi::respond_with_number(user.udata, cqn)?,
            None => {
                let kernel = cq.kernel()?.clone();
                let make = move |dir: &DeviceDir| files(dir, &kernel);
                cq.files = Some(device.files.cqs.add(cqn, init.owner, make)?);
            }
        }
        Ok(cq)
    }

    pub(crate) fn number(&self) -> u32 {
        self.hw.common().cqn.get()
    }

    #[inline]
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelCq<C>>> {
        match &*self.hw {
            Owner::Kernel(cq) => Ok(cq),
            Owner::User(_) => refuse_user_queue(),
        }
    }

    pub(crate) fn resize_user(&self, entries: u32, caller: &dyn Caller) -> Result {
        match &*self.hw {
            Owner::User(cq) => resize::user::<C::Abi>(&cq.common, &cq.ring, entries, caller),
            Owner::Kernel(_) => Err(EINVAL),
        }
    }
}

impl<C: Chip> Drop for Cq<C> {
    fn drop(&mut self) {
        // Once the files are gone no resize can start, and the lock waits for one that has.
        self.files = None;
        if let Owner::Kernel(cq) = &*self.hw {
            drop(cq.requested.lock());
        }
    }
}

fn files<C: Chip>(dir: &DeviceDir, cq: &Arc<KernelCq<C>>) -> Result<KVec<File>> {
    let resizes = dir.file(c"resizes", cq.clone(), |cq, f| cq.statistics.show(f), None)?;
    let size = dir.file(
        c"size",
        cq.clone(),
        |cq, f| writeln!(f, "{}", cq.capacity()),
        Some(|cq, text| resize::kernel(cq, parse_size(text)?, Requester::Operator)),
    )?;
    Ok(kernel::kvec![resizes, size]?)
}
