// SPDX-License-Identifier: GPL-2.0

//! Creating, changing and destroying shared receive queues.

use crate::{
    abi::{
        self,
        refuse_user_queue,
        UserAbi, //
    },
    chip::Chip,
    context::{
        Caller,
        Context, //
    },
    cq::Cq,
    datapath::srq::KernelSrq,
    debugfs::{
        parse_size,
        QueueDir, //
    },
    device::Device,
    events::SrqHandler,
    user_srq::UserSrq,
    xrc::Xrcd, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    client::QueueEvents,
    hal::blocks::SrqParams,
    hca::Hca,
    id::allocator::Id,
    pd::Pd,
    registry::Listing,
    srq,
    undo::HwOwned, //
};
use queue::layout::{
    WqLayout,
    WqParams, //
};
use rdma::{
    srq::{
        SrqAttr,
        SrqChange,
        SrqInit, //
    },
    Provider, //
};

enum Owner<C: Chip> {
    Kernel(Arc<KernelSrq<C>>),
    User(Pin<KBox<UserSrq>>),
}

/// The fields are in the order of teardown.
struct Resources<C: Chip> {
    owner: Owner<C>,
    _listing: Listing<dyn QueueEvents>,
    srqn: Id,
}

/// An SRQ as a verbs object. The fields are in the order of teardown.
pub(crate) struct Srq<C: Chip> {
    /// The debugfs files of a kernel SRQ. Dropping them waits for reads and writes in progress.
    files: Option<QueueDir>,
    hw: HwOwned<Resources<C>>,
}

impl<C: Chip> Srq<C> {
    pub(crate) fn new<P>(device: &Device<C>, init: &mut SrqInit<'_, P>) -> Result<Self>
    where
        P: Provider<Context = Context, Pd = Pd, Cq = Cq<C>, Xrcd = Xrcd<C>>,
    {
        let (
            hca,
            SrqAttr {
                max_wr, max_sge, ..
            },
        ) = (&*device.hca, init.attr);
        // Kernel work requests and completions cannot name an SRQ.
        if init.xrc.is_some() && init.user.is_none() {
            return Err(EOPNOTSUPP);
        }
        if max_wr > hca.limits().max_srq_wr || max_sge > hca.limits().max_srq_sge {
            return Err(EINVAL);
        }
        let layout =
            queue::srq::layout::<C::Format>(WqParams { max_wr, max_sge }, init.user.is_some());
        let id = hca.tables.srqs.alloc()?;
        let srqn = id.get();
        let handler = Arc::new(SrqHandler(init.handle.clone()), GFP_KERNEL)?;
        let listing = device.listeners.srqs.insert(srqn, handler)?;

        let (ring, doorbells, owner) = match init.user {
            Some(user) => {
                let (queue, doorbells) = C::Abi::srq(hca, &user, init.pd, layout.size().into())?;
                (
                    queue.ring.address(),
                    doorbells,
                    Owner::User(UserSrq::new(queue, layout)?),
                )
            }
            None => {
                let (srq, doorbells) = KernelSrq::new(device, init.pd, srqn, layout)?;
                (srq.map.address(), doorbells, Owner::Kernel(srq))
            }
        };
        let params = SrqParams {
            srqn,
            pd: init.pd.number(),
            layout,
            ring,
            doorbells,
            eqn: device.eqs.asynchronous,
            xrc: (init.xrc.as_ref()).map(|xrc| (xrc.xrcd.number(), xrc.cq.number())),
        };
        let resources = Resources {
            owner,
            _listing: listing,
            srqn: id,
        };
        let mut srq = Self {
            files: None,
            hw: srq::create(hca, &params, resources)?,
        };
        match init.user {
            Some(user) => abi::respond_with_number(user.udata, srqn)?,
            None => srq.files = Some(srq.add_files(device, init.owner)?),
        }
        init.attr.max_wr = layout.capacity;
        init.srq_num = srqn;
        Ok(srq)
    }

    fn add_files(&self, device: &Device<C>, owner: Option<&CStr>) -> Result<QueueDir> {
        let data = (self.kernel()?.clone(), device.hca.clone());
        device.files.srqs.add(self.number(), owner, move |dir| {
            let size = dir.file(
                c"size",
                data.clone(),
                |(srq, _), f| writeln!(f, "{}", srq.layout().capacity),
                Some(|(srq, hca), text| srq.grow(hca, parse_size(text)?, None)),
            )?;
            Ok(kernel::kvec![size]?)
        })
    }

    pub(crate) fn number(&self) -> u32 {
        self.hw.srqn.get()
    }

    #[inline]
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelSrq<C>>> {
        match &self.hw.owner {
            Owner::Kernel(srq) => Ok(srq),
            Owner::User(_) => refuse_user_queue(),
        }
    }

    fn layout(&self) -> WqLayout {
        match &self.hw.owner {
            Owner::Kernel(srq) => srq.layout(),
            Owner::User(srq) => srq.layout(),
        }
    }

    pub(crate) fn modify(
        &self,
        hca: &Hca,
        change: &SrqChange,
        caller: Option<&dyn Caller>,
    ) -> Result {
        match (change.max_wr, change.limit) {
            (Some(max_wr), limit) => match &self.hw.owner {
                Owner::Kernel(srq) => srq.grow(hca, max_wr, limit),
                Owner::User(srq) => {
                    srq.grow(hca, caller.ok_or(EINVAL)?, self.number(), max_wr, limit)
                }
            },
            (None, Some(limit)) if limit > self.layout().capacity => Err(EINVAL),
            (None, Some(limit)) => srq::arm(hca, self.number(), limit),
            (None, None) => Ok(()),
        }
    }

    pub(crate) fn query(&self, hca: &Hca) -> Result<SrqAttr> {
        let (limit, layout) = (srq::limit(hca, self.number())?, self.layout());
        Ok(SrqAttr {
            max_wr: layout.capacity,
            max_sge: layout.max_sge,
            limit: limit.into(),
        })
    }
}
