// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The drivers' own parts of the kernel's requests: those of mlx4 and mthca, and what mlxrs adds.

use crate::buffer::Buffer;
use crate::chip::Model;
use crate::records::{Lease, Records};
use crate::sys::{
    mlx4_ib_create_cq, mlx4_ib_create_qp, mlx4_ib_create_qp_rss, mlx4_ib_create_srq,
    mlx4_ib_create_wq, mlx4_ib_modify_wq, mlx4_ib_resize_cq, mthca_create_cq, mthca_create_qp,
    mthca_create_srq, mthca_resize_cq,
};
use hca::connectx::RSS_KEY_SIZE;
use queue::layout::{log2, WqLayout};

/// An mthca SRQ that mlxrs is to map itself, so that it can grow.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GrowingSrq {
    base: mthca_create_srq,
    buf_addr: u64,
}

/// What follows the core's part of a request.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Fields {
    none: (),
    mlx4_cq: mlx4_ib_create_cq,
    mlx4_resize: mlx4_ib_resize_cq,
    mlx4_srq: mlx4_ib_create_srq,
    mlx4_qp: mlx4_ib_create_qp,
    mlx4_rss: mlx4_ib_create_qp_rss,
    mlx4_wq: mlx4_ib_create_wq,
    mlx4_wq_change: mlx4_ib_modify_wq,
    mthca_cq: mthca_create_cq,
    mthca_resize: mthca_resize_cq,
    mthca_srq: mthca_create_srq,
    mthca_qp: mthca_create_qp,
    growing_srq: GrowingSrq,
    grown_ring: u64,
}

/// A request whose first part, a `C`, libibverbs fills in.
#[repr(C)]
pub struct Request<C> {
    core: C,
    fields: Fields,
    /// The bytes of both parts.
    pub size: usize,
}

impl<C: Default> Request<C> {
    pub fn as_mut_ptr(&mut self) -> *mut C {
        std::ptr::from_mut(self).cast()
    }

    fn new(fields: Fields, size: usize) -> Self {
        const { assert!(size_of::<C>() % align_of::<Fields>() == 0) };
        Self {
            core: C::default(),
            fields,
            size: size_of::<C>() + size,
        }
    }

    pub fn bare() -> Self {
        Self::new(Fields { none: () }, 0)
    }
}

macro_rules! request {
    ($variant:ident: $value:expr) => {{
        let value = $value;
        Request::new(Fields { $variant: value }, size_of_val(&value))
    }};
}

/// The address of ConnectX's one record.
fn record_address(records: &Records) -> u64 {
    let [counter, _] = &records.lease;
    counter
        .as_ref()
        .map_or(0, |lease| lease.page + lease.offset)
}

/// The page and the index of Arbel's counter record, and of its doorbell record.
fn record_places(records: &Records) -> [(u64, u32); 2] {
    let place = |lease: &Option<Lease>| lease.as_ref().map(|lease| (lease.page, lease.index));
    records
        .lease
        .each_ref()
        .map(|lease| place(lease).unwrap_or_default())
}

/// `pdn` is the PD of the ring's region.
pub fn create_cq<C: Default>(
    model: Model,
    ring: &Buffer,
    records: &Records,
    pdn: u32,
) -> Request<C> {
    let [(set_db_page, set_db_index), (arm_db_page, arm_db_index)] = record_places(records);
    match model {
        Model::ConnectX => request!(mlx4_cq: mlx4_ib_create_cq {
            buf_addr: ring.address(),
            db_addr: record_address(records),
        }),
        _ => request!(mthca_cq: mthca_create_cq {
            lkey: ring.key(),
            pdn,
            arm_db_page,
            set_db_page,
            arm_db_index,
            set_db_index,
        }),
    }
}

pub fn resize_cq<C: Default>(model: Model, ring: &Buffer) -> Request<C> {
    match model {
        Model::ConnectX => request!(mlx4_resize: mlx4_ib_resize_cq { buf_addr: ring.address() }),
        _ => request!(mthca_resize: mthca_resize_cq { lkey: ring.key(), reserved: 0 }),
    }
}

pub fn create_qp<C: Default>(
    model: Model,
    ring: &Buffer,
    records: &Records,
    send: &WqLayout,
) -> Request<C> {
    let [(rq_db_page, rq_db_index), (sq_db_page, sq_db_index)] = record_places(records);
    match model {
        Model::ConnectX => request!(mlx4_qp: mlx4_ib_create_qp {
            buf_addr: ring.address(),
            db_addr: record_address(records),
            log_sq_bb_count: log2(send.slots),
            log_sq_stride: send.log_stride,
            ..Default::default()
        }),
        _ => request!(mthca_qp: mthca_create_qp {
            lkey: ring.key(),
            reserved: 0,
            sq_db_page,
            rq_db_page,
            sq_db_index,
            rq_db_index,
        }),
    }
}

pub fn create_rss_qp<C: Default>(function: u8, fields: u64, key: [u8; RSS_KEY_SIZE]) -> Request<C> {
    request!(mlx4_rss: mlx4_ib_create_qp_rss {
        rx_hash_fields_mask: fields,
        rx_hash_function: function,
        rx_hash_key: key,
        ..Default::default()
    })
}

/// `range` is how many numbers to set aside, a power of two.
pub fn create_wq<C: Default>(ring: &Buffer, records: &Records, range: u32) -> Request<C> {
    request!(mlx4_wq: mlx4_ib_create_wq {
        buf_addr: ring.address(),
        db_addr: record_address(records),
        log_range_size: log2(range),
        ..Default::default()
    })
}

pub fn modify_wq<C: Default>() -> Request<C> {
    request!(mlx4_wq_change: mlx4_ib_modify_wq::default())
}

pub fn create_srq<C: Default>(
    model: Model,
    ring: &Buffer,
    records: &Records,
    can_grow: bool,
) -> Request<C> {
    let [(db_page, db_index), _] = record_places(records);
    let (buf_addr, lkey) = (ring.address(), ring.key());
    let base = mthca_create_srq {
        lkey,
        db_index,
        db_page,
    };
    match model {
        Model::ConnectX => request!(mlx4_srq: mlx4_ib_create_srq {
            buf_addr,
            db_addr: record_address(records),
        }),
        _ if can_grow => request!(growing_srq: GrowingSrq { base, buf_addr }),
        _ => request!(mthca_srq: base),
    }
}

pub fn grow_srq<C: Default>(ring: &Buffer) -> Request<C> {
    request!(grown_ring: ring.address())
}

/// What the kernel says about a new context.
#[derive(Debug, PartialEq, Eq)]
pub struct Facts {
    pub model: Model,
    pub cqe_size: u32,
    pub blueflame_size: usize,
    /// The bytes in Arbel's table of doorbell records.
    pub record_table_size: u32,
    pub srqs_grow: bool,
}

/// The words of the longest answer to the creation of a context.
pub type ContextResponse = [u32; 6];

impl Facts {
    fn new(model: Model, extension: [u32; 2]) -> Self {
        let [signature, features] = extension;
        Self {
            model,
            cqe_size: queue::cqe::ENTRY_SIZE,
            blueflame_size: 0,
            record_table_size: 0,
            srqs_grow: signature == hca::abi::SIGNATURE && features & hca::abi::SRQ_GROWTH != 0,
        }
    }

    pub fn of_mlx4(version: u32, response: ContextResponse) -> Self {
        const LARGE_CQE: u32 = 1;
        let (capabilities, blueflame, cqe_size, extension) = match (version, response) {
            (..=3, [_, blueflame, a, b, ..]) => (0, blueflame, 0, [a, b]),
            (_, [capabilities, _, blueflame, size, a, b]) => {
                (capabilities, blueflame, size, [a, b])
            }
        };
        let facts = Self::new(Model::ConnectX, extension);
        let [low, high, ..] = blueflame.to_ne_bytes();
        Self {
            cqe_size: if capabilities & LARGE_CQE == 0 {
                facts.cqe_size
            } else {
                cqe_size
            },
            blueflame_size: u16::from_ne_bytes([low, high]).into(),
            ..facts
        }
    }

    pub fn of_mthca([_, record_table_size, a, b, ..]: ContextResponse) -> Self {
        let model = if record_table_size == 0 {
            Model::Tavor
        } else {
            Model::Arbel
        };
        Self {
            record_table_size,
            ..Self::new(model, [a, b])
        }
    }
}
