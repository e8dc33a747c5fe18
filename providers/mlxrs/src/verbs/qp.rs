// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creating, changing and destroying queue pairs.

use super::cq_ex::CqData;
use super::device::{self, Device};
use super::pd::{Domain, Resource};
use super::srq::SrqData;
use super::wr::{self, Drafts, QpData};
use crate::abi::{self, Request};
use crate::chip::{Format, Model};
use crate::cq::Cq;
use crate::error::{check, ensure, Result, EINVAL, EOPNOTSUPP};
use crate::lock::wait_for;
use crate::object::{self, create, verb, Blank};
use crate::qp::{self, Queues, Setup};
use crate::records::Queue;
use crate::sys::*;
use hca::connectx::RSS_KEY_SIZE;
use queue::layout::{QpLayout, QpParams, Transport, WqParams};
use queue::wq::Doorbells;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

fn transport(model: Model, kind: ibv_qp_type) -> Result<Transport> {
    match (kind, model) {
        (IBV_QPT_RC, _) => Ok(Transport::Rc),
        (IBV_QPT_UC, _) => Ok(Transport::Uc),
        (IBV_QPT_UD, _) => Ok(Transport::Ud),
        (IBV_QPT_XRC_SEND, Model::ConnectX) => Ok(Transport::XrcInitiator),
        (IBV_QPT_XRC_RECV, Model::ConnectX) => Ok(Transport::XrcTarget),
        (IBV_QPT_RAW_PACKET, Model::ConnectX) => Ok(Transport::RawPacket),
        (IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV | IBV_QPT_RAW_PACKET | IBV_QPT_DRIVER, _) => {
            Err(EOPNOTSUPP)
        }
        _ => Err(EINVAL),
    }
}

/// The `ibv_wr_*` operations of such a QP.
fn operations(device: &Device, transport: Transport) -> u64 {
    let has = |capability| device.limits.device_cap_flags & capability != 0;
    let has_windows = has(IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
    let is_reliable = matches!(transport, Transport::Rc | Transport::XrcInitiator);
    let has_atomics = device.limits.atomic_cap != IBV_ATOMIC_NONE;
    [
        (true, IBV_QP_EX_WITH_SEND),
        (
            transport != Transport::RawPacket,
            IBV_QP_EX_WITH_SEND_WITH_IMM,
        ),
        (
            transport.is_connected(),
            IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
        ),
        (
            transport.is_connected() && has_windows,
            IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV,
        ),
        (is_reliable, IBV_QP_EX_WITH_RDMA_READ),
        (
            is_reliable && has_atomics,
            IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
        ),
        (
            is_reliable && has(IBV_DEVICE_MEM_MGT_EXTENSIONS),
            IBV_QP_EX_WITH_SEND_WITH_INV,
        ),
    ]
    .iter()
    .filter(|(applies, _)| *applies)
    .fold(0, |all, &(_, flags)| all | u64::from(flags))
}

fn layout(
    device: &Device,
    transport: Transport,
    cap: &ibv_qp_cap,
    has_srq: bool,
) -> Result<QpLayout> {
    let limits = device.wq_limits();
    let has_rq = !has_srq && !transport.is_xrc();
    let wq = |max_wr, max_sge| {
        ensure(max_wr <= limits.max_wr && max_sge <= limits.max_sge, EINVAL)
            .map(|()| WqParams { max_wr, max_sge })
    };
    ensure(cap.max_inline_data <= limits.max_wqe_size, EINVAL)?;
    let params = QpParams {
        transport,
        send: wq(cap.max_send_wr, cap.max_send_sge)?,
        receive: if has_rq {
            wq(cap.max_recv_wr, cap.max_recv_sge)?
        } else {
            WqParams::default()
        },
        max_inline: cap.max_inline_data,
        has_rq,
        lso: false,
    };
    Ok(device.model().qp_layout(&limits, &params)?)
}

/// Each distinct CQ of `qp`. An XRC QP has no receives.
unsafe fn cqs<'a, F: Format>(qp: *mut ibv_qp) -> impl Iterator<Item = &'a Cq<F>> {
    // SAFETY: By the verbs contract, under which its CQs outlive a QP.
    unsafe {
        let (send, receive) = ((*qp).send_cq, (*qp).recv_cq);
        let other = (receive != send && (*qp).qp_type != IBV_QPT_XRC_SEND).then_some(receive);
        [send]
            .into_iter()
            .chain(other)
            .map(|cq| &CqData::<F>::of(cq).cq)
    }
}

unsafe fn ask_kernel(
    context: *mut ibv_context,
    qp: *mut verbs_qp,
    attr: &mut ibv_qp_init_attr_ex,
    mut request: Request<ibv_create_qp_ex>,
) -> Result {
    let size = request.size;
    // SAFETY: By the verbs contract, and each size is that of the structure before it.
    check(unsafe {
        ibv_cmd_create_qp_ex2(
            context,
            qp,
            attr,
            request.as_mut_ptr(),
            size,
            &mut Default::default(),
            size_of::<ib_uverbs_ex_create_qp_resp>(),
            #[cfg(qp_driver_attrs)]
            ptr::null_mut(),
        )
    })
}

/// Creates a QP with work queues. `attr.cap` becomes what it can do.
unsafe fn with_queues<F: Format>(
    context: *mut ibv_context,
    attr: &mut ibv_qp_init_attr_ex,
    transport: Transport,
) -> Result<*mut verbs_qp> {
    // SAFETY: By the verbs contract. The ring and the UAR go into the new QP, with the domain.
    unsafe {
        let (device, domain) = (Device::of(context), Domain::of(attr.pd)?.clone());
        let has_receives = !transport.is_xrc();
        let lacks_cq = attr.send_cq.is_null() || has_receives && attr.recv_cq.is_null();
        ensure(!lacks_cq, EINVAL)?;
        ensure(
            attr.send_ops_flags & !operations(device, transport) == 0,
            EOPNOTSUPP,
        )?;
        let srq =
            (has_receives && !attr.srq.is_null()).then(|| SrqData::<F>::of(attr.srq).queue.clone());
        let mut layout = layout(device, transport, &attr.cap, srq.is_some())?;
        let buffer = Arc::new(device.ring(
            layout.size as usize,
            domain.allocator(Resource::Qp),
            attr.pd,
            0,
        )?);
        let records = device.records.alloc(Queue::Qp)?;
        let request = abi::create_qp(device.model(), &buffer, &records, &layout.send);

        // The least that gives this layout, as the kernel's largest WQE may be below ours.
        let least = attr.cap;
        attr.cap = ibv_qp_cap {
            max_send_sge: least.max_send_sge,
            max_recv_sge: least
                .max_recv_sge
                .max(1)
                .min(layout.receive.max_sge * u32::from(layout.receive.slots != 0)),
            max_inline_data: least.max_inline_data,
            ..qp::cap(&layout)
        };
        let qp = Blank::<verbs_qp, _>::new()?;
        let (verbs, _numbers) = (qp.verbs().cast::<ibv_qp>(), wait_for(&device.numbers));
        ask_kernel(context, qp.verbs(), attr, request)?;
        device.model().accept(&mut layout, &attr.cap);
        attr.cap = qp::cap(&layout);

        let setup = Setup {
            transport,
            signal_all: attr.sq_sig_all != 0,
            threads: domain.threads,
            srq,
            blueflame: device
                .blueflame
                .as_ref()
                .map(Arc::downgrade)
                .unwrap_or_default(),
        };
        let (uar, number) = (device.uar(), (*verbs).qp_num);
        let is_extended = attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
        let complete = || -> Result<_> {
            let drafts = if is_extended {
                Drafts::new(attr.cap)?
            } else {
                Drafts::none()
            };
            let queues = Arc::new(Queues::<F>::new(
                &buffer,
                &layout,
                Doorbells {
                    uar,
                    records,
                    number,
                },
                setup,
            )?);
            cqs::<F>(verbs).try_for_each(|cq| wait_for(&cq.joining).reserve())?;
            cqs::<F>(verbs).for_each(|cq| wait_for(&cq.joining).add(&queues));
            Ok((drafts, queues))
        };
        let (drafts, queues) = complete().inspect_err(|_| _ = ibv_cmd_destroy_qp(verbs))?;
        if is_extended {
            wr::install::<F>(&mut *verbs.cast(), transport, domain.threads.are_many());
            (*qp.verbs()).comp_mask |= VERBS_QP_EX;
        }
        Ok(qp.finish(QpData {
            queues: Some(queues),
            drafts: drafts.into(),
            _domain: Some(domain),
        }))
    }
}

/// Completes an XRC target, or a QP with an indirection table.
fn without_queues<F: Format>(qp: Blank<verbs_qp, QpData<F>>) -> *mut verbs_qp {
    qp.finish(QpData {
        queues: None,
        drafts: Drafts::none().into(),
        _domain: None,
    })
}

/// Creates a QP that spreads frames over the indirection table in `attr`.
unsafe fn spreading<F: Format>(
    context: *mut ibv_context,
    attr: &mut ibv_qp_init_attr_ex,
) -> Result<*mut verbs_qp> {
    let hash = attr.rx_hash_conf;
    ensure(
        !attr.rwq_ind_tbl.is_null() && !hash.rx_hash_key.is_null(),
        EINVAL,
    )?;
    ensure(
        usize::from(hash.rx_hash_key_len) == RSS_KEY_SIZE && attr.send_ops_flags == 0,
        EOPNOTSUPP,
    )?;
    // SAFETY: By the verbs contract, and the key has that many bytes.
    unsafe {
        let (key, qp) = (
            hash.rx_hash_key.cast::<[u8; RSS_KEY_SIZE]>().read(),
            Blank::new()?,
        );
        let request = abi::create_rss_qp(hash.rx_hash_function, hash.rx_hash_fields_mask, key);
        ask_kernel(context, qp.verbs(), attr, request)?;
        Ok(without_queues::<F>(qp))
    }
}

/// The fields that `ibv_qp_init_attr` has too.
unsafe fn basic(attr: *const ibv_qp_init_attr) -> ibv_qp_init_attr_ex {
    // SAFETY: By the verbs contract.
    let attr = unsafe { &*attr };
    ibv_qp_init_attr_ex {
        qp_context: attr.qp_context,
        send_cq: attr.send_cq,
        recv_cq: attr.recv_cq,
        srq: attr.srq,
        cap: attr.cap,
        qp_type: attr.qp_type,
        sq_sig_all: attr.sq_sig_all,
        ..Default::default()
    }
}

pub unsafe extern "C" fn create_qp_ex<F: Format>(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    const RSS: u32 = IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
    const KNOWN: u32 = RSS
        | IBV_QP_INIT_ATTR_PD
        | IBV_QP_INIT_ATTR_XRCD
        | IBV_QP_INIT_ATTR_CREATE_FLAGS
        | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // SAFETY: By the verbs contract. Only the fields of `attr` that its mask names are read.
    create(|| unsafe {
        let comp_mask = (*attr).comp_mask;
        ensure(comp_mask & !KNOWN == 0, EOPNOTSUPP)?;
        let has = |field| comp_mask & field != 0;
        let mut own = ibv_qp_init_attr_ex {
            comp_mask,
            pd: if has(IBV_QP_INIT_ATTR_PD) {
                (*attr).pd
            } else {
                ptr::null_mut()
            },
            xrcd: if has(IBV_QP_INIT_ATTR_XRCD) {
                (*attr).xrcd
            } else {
                ptr::null_mut()
            },
            create_flags: if has(IBV_QP_INIT_ATTR_CREATE_FLAGS) {
                (*attr).create_flags
            } else {
                0
            },
            send_ops_flags: if has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
                (*attr).send_ops_flags
            } else {
                0
            },
            ..basic(attr.cast())
        };
        let qp = match transport(Device::of(context).model(), own.qp_type)? {
            Transport::RawPacket if comp_mask & RSS == RSS => {
                (own.rwq_ind_tbl, own.rx_hash_conf) = ((*attr).rwq_ind_tbl, (*attr).rx_hash_conf);
                spreading::<F>(context, &mut own)?
            }
            _ if has(RSS) => return Err(EINVAL),
            Transport::XrcTarget => {
                let qp = Blank::new()?;
                own.cap = ibv_qp_cap::default();
                ask_kernel(context, qp.verbs(), &mut own, Request::bare())?;
                without_queues::<F>(qp)
            }
            transport => with_queues::<F>(context, &mut own, transport)?,
        };
        (*attr).cap = own.cap;
        Ok(qp.cast())
    })
}

pub unsafe extern "C" fn create_qp<F: Format>(
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: By the verbs contract.
    unsafe {
        let mut extended = ibv_qp_init_attr_ex {
            comp_mask: IBV_QP_INIT_ATTR_PD,
            pd,
            ..basic(attr)
        };
        let qp = create_qp_ex::<F>((*pd).context, &mut extended);
        (*attr).cap = extended.cap;
        qp
    }
}

pub unsafe extern "C" fn open_qp<F: Format>(
    context: *mut ibv_context,
    attr: *mut ibv_qp_open_attr,
) -> *mut ibv_qp {
    create(|| {
        let qp = Blank::new()?;
        // SAFETY: By the verbs contract, and each size is that of the structure before it.
        check(unsafe {
            ibv_cmd_open_qp(
                context,
                qp.verbs(),
                size_of::<verbs_qp>() as c_int,
                attr,
                &mut Default::default(),
                size_of::<ibv_open_qp>(),
                &mut Default::default(),
                size_of::<ib_uverbs_create_qp_resp>(),
            )
        })?;
        Ok(without_queues::<F>(qp).cast())
    })
}

pub unsafe extern "C" fn query_qp<F: Format>(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    mask: c_int,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        check(ibv_cmd_query_qp(
            qp,
            attr,
            mask,
            init,
            &mut Default::default(),
            size_of::<ibv_query_qp>(),
        ))?;
        if let Some(queues) = &QpData::<F>::of(qp).queues {
            ((*attr).cap, (*init).cap) = (queues.cap(), queues.cap());
        }
        Ok(())
    })
}

pub unsafe extern "C" fn modify_qp<F: Format>(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        let (context, queues) = ((*qp).context, QpData::<F>::of(qp).queues.as_deref());
        let has_link = |it: &&Queues<F>| !it.send.transport.is_connected();
        let moved = match queues.filter(has_link) {
            Some(queues) if mask as u32 & IBV_QP_PORT != 0 => {
                Some((queues, device::port(context, (*attr).port_num)?))
            }
            _ => None,
        };
        check(ibv_cmd_modify_qp(
            qp,
            attr,
            mask,
            &mut Default::default(),
            size_of::<ibv_modify_qp>(),
        ))?;
        if let Some((queues, port)) = moved {
            queues.set_link(Device::of(context).link(queues.send.transport, port.is_ethernet));
        }
        if let Some(queues) = queues.filter(|_| mask as u32 & IBV_QP_STATE != 0) {
            queues.enter((*attr).qp_state);
            if (*attr).qp_state == IBV_QPS_RESET {
                cqs::<F>(qp).for_each(|cq| cq.clean_qp(queues));
                queues.reset();
            }
        }
        Ok(())
    })
}

pub unsafe extern "C" fn destroy_qp<F: Format>(qp: *mut ibv_qp) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe {
        let numbers = wait_for(&Device::of((*qp).context).numbers);
        check(ibv_cmd_destroy_qp(qp))?;
        if let Some(queues) = &QpData::<F>::of(qp).queues {
            cqs::<F>(qp).for_each(|cq| cq.remove_qp(queues));
        }
        drop(numbers);
        object::destroy::<verbs_qp, QpData<F>>(qp.cast());
        Ok(())
    })
}
