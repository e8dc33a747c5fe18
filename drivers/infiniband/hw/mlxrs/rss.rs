// SPDX-License-Identifier: GPL-2.0

//! Receive work queues, and what a QP needs to spread frames over them.

use crate::{
    abi::{
        mlx4,
        UserQueue, //
    },
    chip::Chip,
    context::{
        Caller,
        Context, //
    },
    cq::Cq,
    device::Device,
    events::WqHandler, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    client::QueueEvents,
    ethernet::wq::{
        PortBinding,
        Wq,
        WqNumber, //
    },
    hca::Hca,
    pd::Pd,
    qp::{
        rss::Spread,
        transition::QpSetup, //
    },
    registry::Listing, //
};
use queue::{
    connectx::layout,
    layout::{
        Transport,
        WqParams, //
    }, //
};
use rdma::{
    rss::{
        IndirectionTable,
        ReceiveWq,
        WqChange,
        WqFlag,
        WqInit,
        WqState, //
    },
    user::Udata,
    Provider, //
};

/// A receive work queue as a verbs object. The fields are in the order of teardown.
struct UserWq {
    wq: Arc<Wq>,
    _queue: UserQueue,
    _listing: Listing<dyn QueueEvents>,
    _number: WqNumber,
}

impl ReceiveWq for UserWq {
    fn modify(&self, change: &WqChange, udata: Udata<'_>) -> Result {
        mlx4::expect_no_extensions(udata)?;
        match change.state {
            None => Ok(()),
            Some(WqState::Ready) => self.wq.start(),
            Some(WqState::Error) => self.wq.stop(),
            Some(WqState::Reset) => {
                self.wq.reset();
                Ok(())
            }
        }
    }
}

impl Drop for UserWq {
    fn drop(&mut self) {
        self.wq.reset();
    }
}

pub(crate) fn create_wq<C: Chip>(
    device: &Device<C>,
    init: &mut WqInit<'_, impl Provider<Context = Context, Pd = Pd, Cq = Cq<C>>>,
) -> Result<KBox<dyn ReceiveWq>> {
    let (hca, limits) = (&device.hca, device.hca.limits());
    let port = (1..=2).find(|&port| device.roce(port).is_some());
    let keeps_fcs = init.flags.contains(WqFlag::ScatterFcs);
    let port = port
        .filter(|_| !keeps_fcs || hca.caps.dev.keep_fcs())
        .ok_or(EOPNOTSUPP)?;
    let size = WqParams {
        max_wr: init.max_wr,
        max_sge: init.max_sge,
    };
    let layout = layout::without_sends(&limits.wq, Some(size))?;
    let (range, (queue, doorbells)) = mlx4::wq(hca, &init.user, layout.size.into())?;

    let number = init.user.context.wqs()?.reserve(hca, range)?;
    let handler = Arc::new(WqHandler(init.handle.clone()), GFP_KERNEL)?;
    let setup = QpSetup {
        qpn: number.get(),
        transport: Transport::RawPacket,
        lso: false,
        sends_v2: false,
        keeps_fcs,
        signal_all: false,
        is_user: true,
        pd: init.pd.number(),
        send_cqn: init.cq.number(),
        receive_cqn: init.cq.number(),
        srqn: None,
        xrcd: 0,
        layout,
        ring: queue.ring.address(),
        doorbells,
    };
    (init.max_wr, init.max_sge) = (layout.receive.capacity, layout.receive.max_sge);
    init.wq_num = number.get();
    let wq = UserWq {
        _listing: device.listeners.qps.insert(number.get(), handler)?,
        wq: number.create(hca, setup, port)?,
        _queue: queue,
        _number: number,
    };
    Ok(KBox::new(wq, GFP_KERNEL)?)
}

/// The first number in `table`. `EINVAL` unless that is an aligned run, short enough for the adapter.
pub(crate) fn first_of(hca: &Hca, table: IndirectionTable<'_>) -> Result<u32> {
    let count = u32::try_from(table.numbers().len())?;
    let first = table.numbers().next().ok_or(EINVAL)?;
    let is_run = table.numbers().eq(first..first.saturating_add(count));
    let suits = is_run && first.checked_rem(count) == Some(0) && count <= hca.caps.max_rss_queues();
    suits.then_some(first).ok_or(EINVAL)
}

/// The receiving side of a QP that has an indirection table.
pub(crate) struct Spreader {
    pub(crate) spread: Spread,
    queues: KVec<Arc<Wq>>,
}

impl Spreader {
    pub(crate) fn new(hca: &Hca, caller: &dyn Caller, table: IndirectionTable<'_>) -> Result<Self> {
        let mut queues = KVec::with_capacity(table.numbers().len(), GFP_KERNEL)?;
        for number in table.numbers() {
            let wq = caller.context().wqs()?.get(number);
            queues.push(wq.ok_or(EINVAL)?, GFP_KERNEL)?;
        }
        let range = (first_of(hca, table)?, queues.len().try_into()?);
        Ok(Self {
            spread: mlx4::spread(hca, caller.udata(), range)?,
            queues,
        })
    }

    /// The queue whose ring and CQ the QP's context names, since it has none of its own.
    pub(crate) fn first(&self) -> Result<&Wq> {
        self.queues.first().map(|wq| &**wq).ok_or(EINVAL)
    }

    /// Keeps all the queues for `port`, until the result is dropped.
    pub(crate) fn bind(&self, port: u8) -> Result<KVec<PortBinding>> {
        let mut bindings = KVec::with_capacity(self.queues.len(), GFP_KERNEL)?;
        for wq in &self.queues {
            bindings.push(wq.bind(port)?, GFP_KERNEL)?;
        }
        Ok(bindings)
    }
}
