// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of `include/uapi/rdma/ib_user_verbs.h`, with the driver data of either library.

use super::context::{Caller, Kind};
use crate::verbs::sys;

pub const GET_CONTEXT: u32 = 0;
pub const RESIZE_CQ: u32 = 19;
pub const DESTROY_CQ: u32 = 20;

#[derive(Default)]
pub struct Call {
    pub name: &'static str,
    pub opcode: u32,
    /// What follows the response's address, if there is one.
    pub fields: Vec<u32>,
    pub driver_data: Vec<u32>,
    /// The words of ib_core's response.
    pub response: usize,
    /// Those of the driver's, and how many of them are not reserved.
    pub driver_response: (usize, usize),
    pub creates: Option<Kind>,
    pub destroys: Option<(Kind, u32)>,
    pub must_fail: bool,
}

fn call(name: &'static str, opcode: u32, response: usize, fields: &[&[u32]]) -> Call {
    Call {
        name,
        opcode,
        fields: fields.concat(),
        response,
        ..Call::default()
    }
}

fn wide(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

const NUMBER: (usize, usize) = (2, 1);

impl Caller {
    pub fn choose(&mut self) -> Call {
        match self.values.random.u8(..24) {
            0 => self.alloc_pd(),
            1..=3 => self.reg_mr(),
            4 => self.rereg_mr(),
            5..=6 => self.create_cq(),
            7..=8 => {
                let cq = self.handle(Kind::Cq);
                self.resize_cq(cq)
            }
            9..=11 => self.create_qp(),
            12..=15 => self.modify_qp(),
            16 => self.create_srq(),
            17 => self.modify_srq(),
            18 => self.kernel_verb(),
            _ => {
                let kind = self
                    .values
                    .one_of(&[Kind::Pd, Kind::Mr, Kind::Cq, Kind::Qp, Kind::Srq]);
                let handle = self.handle(kind);
                destroy(kind, handle)
            }
        }
    }

    fn alloc_pd(&mut self) -> Call {
        Call {
            driver_response: NUMBER,
            creates: Some(Kind::Pd),
            ..call("alloc_pd", 3, 1, &[])
        }
    }

    fn extent(&mut self) -> Vec<u32> {
        let (start, length) = (self.values.address(), self.values.length());
        // libmthca puts its rings at address zero.
        let iova = if self.values.rarely() {
            self.values.address()
        } else {
            0
        };
        let access = self.values.or_edge(sys::IBV_ACCESS_LOCAL_WRITE);
        [
            wide(start),
            wide(length),
            wide(iova),
            [self.handle(Kind::Pd), access],
        ]
        .concat()
    }

    fn reg_mr(&mut self) -> Call {
        Call {
            driver_data: if self.mthca {
                vec![self.values.or_edge(0), 0]
            } else {
                vec![]
            },
            creates: Some(Kind::Mr),
            ..call("reg_mr", 9, 3, &[&self.extent()])
        }
    }

    fn rereg_mr(&mut self) -> Call {
        let which = [self.handle(Kind::Mr), self.values.up_to(7)];
        call("rereg_mr", 11, 2, &[&which, &self.extent()])
    }

    /// Adds the names of a ring and of its `records` doorbell records.
    fn with_ring(&mut self, mut call: Call, records: usize) -> Call {
        if !self.mthca {
            call.driver_data = [self.values.address(), self.values.address()]
                .map(wide)
                .concat();
            call.driver_data.truncate(if records == 0 { 2 } else { 4 });
            return call;
        }
        let (key, is_foreign) = self.key();
        let [(first, a), (second, b)] = [self.values.record(), self.values.record()];
        call.must_fail = is_foreign && records > 0;
        call.driver_data = match records {
            0 => vec![key, self.values.random.u32(..)],
            1 => [[key, a], wide(first)].concat(),
            _ => [[key, self.pd_number()], wide(first), wide(second), [a, b]].concat(),
        };
        call
    }

    pub fn create_cq(&mut self) -> Call {
        const NO_CHANNEL: u32 = u32::MAX;
        let fields = [
            0,
            0,
            self.values.up_to(500),
            self.values.or_edge(0),
            NO_CHANNEL,
            0,
        ];
        let call = Call {
            driver_response: NUMBER,
            creates: Some(Kind::Cq),
            ..call("create_cq", 18, 2, &[&fields])
        };
        self.with_ring(call, 2)
    }

    pub fn resize_cq(&mut self, cq: u32) -> Call {
        self.tag_record(cq);
        let entries = self.values.up_to(500);
        self.with_ring(call("resize_cq", RESIZE_CQ, 2, &[&[cq, entries]]), 0)
    }

    fn create_qp(&mut self) -> Call {
        let parents = [Kind::Pd, Kind::Cq, Kind::Cq, Kind::Srq].map(|kind| self.handle(kind));
        let sizes = [64, 64, 4, 4, 32].map(|most| self.values.up_to(most));
        let kind = self
            .values
            .one_of(&[sys::IBV_QPT_RC, sys::IBV_QPT_UC, sys::IBV_QPT_UD]);
        let kind = if self.values.rarely() {
            self.values.random.u32(..12)
        } else {
            kind
        };
        let options = (kind << 8) | (u32::from(self.values.rarely()) << 16);
        let call = Call {
            creates: Some(Kind::Qp),
            ..call("create_qp", 24, 8, &[&[0, 0], &parents, &sizes, &[options]])
        };
        let mut call = self.with_ring(call, 2);
        if !self.mthca {
            let [log_count, log_stride, flag] =
                [7, 7, 0].map(|good| self.values.or_edge(good) & 0xff);
            call.driver_data.extend([
                log_count | (log_stride << 8) | (flag << 16),
                self.values.or_edge(0),
            ]);
        }
        call
    }

    fn modify_qp(&mut self) -> Call {
        let (state, needed) = self.values.one_of(&STEPS);
        let mut mask = sys::IBV_QP_STATE | self.values.one_of(&needed);
        if self.values.rarely() {
            mask ^= 1 << self.values.random.u32(..21);
        }
        let mut bytes =
            |good: [u32; 4]| u32::from_le_bytes(good.map(|byte| self.values.or_edge(byte) as u8));
        let path = [
            0,
            0,
            0,
            0,
            0,
            bytes([1, 0, 0, 0]),
            bytes([0, 0, 0, 0]),
            bytes([0, 0, 0, 1]),
        ];
        let small = [
            bytes([0, 0, 0, 0]),
            bytes([state, 0, sys::IBV_MTU_1024, 0]),
            bytes([0, 1, 1, 12]),
            bytes([1, 14, 7, 7]),
            bytes([1, 14, 0, 0]),
        ];
        let numbers = [1, 0, 0, 0xff_fffe, 0].map(|good| self.values.or_edge(good));
        let which = [self.handle(Kind::Qp), mask];
        call(
            "modify_qp",
            26,
            0,
            &[&path, &path, &which, &numbers, &small],
        )
    }

    fn create_srq(&mut self) -> Call {
        let sizes = [
            self.values.up_to(64),
            self.values.up_to(4),
            self.values.or_edge(0),
        ];
        let call = Call {
            driver_response: NUMBER,
            creates: Some(Kind::Srq),
            ..call(
                "create_srq",
                32,
                4,
                &[&[0, 0, self.handle(Kind::Pd)], &sizes],
            )
        };
        self.with_ring(call, 1)
    }

    fn modify_srq(&mut self) -> Call {
        let change = [
            self.values.up_to(3),
            self.values.up_to(200),
            self.values.or_edge(0),
        ];
        call("modify_srq", 33, 0, &[&[self.handle(Kind::Srq)], &change])
    }

    /// Polling through the kernel, which must leave a process's queue alone.
    fn kernel_verb(&mut self) -> Call {
        Call {
            must_fail: true,
            ..call("poll_cq", 21, 14, &[&[self.handle(Kind::Cq), 1]])
        }
    }
}

/// Each state, with the attributes that RC, UC and UD need to get there.
const STEPS: [(u32, [u32; 3]); 6] = {
    use sys::*;
    let port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    let init = [
        port | IBV_QP_ACCESS_FLAGS,
        port | IBV_QP_ACCESS_FLAGS,
        port | IBV_QP_QKEY,
    ];
    let peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let reads = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    [
        (IBV_QPS_INIT, init),
        (IBV_QPS_INIT, init),
        (IBV_QPS_RTR, [peer | reads, peer, 0]),
        (
            IBV_QPS_RTS,
            [IBV_QP_SQ_PSN | retries, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN],
        ),
        (IBV_QPS_SQD, [0; 3]),
        (IBV_QPS_RESET, [0; 3]),
    ]
};

pub fn destroy(kind: Kind, handle: u32) -> Call {
    let call = match kind {
        Kind::Pd => call("dealloc_pd", 4, 0, &[&[handle]]),
        Kind::Mr => call("dereg_mr", 13, 0, &[&[handle]]),
        Kind::Cq => call("destroy_cq", DESTROY_CQ, 2, &[&[handle, 0]]),
        Kind::Qp => call("destroy_qp", 27, 1, &[&[handle, 0]]),
        Kind::Srq => call("destroy_srq", 35, 1, &[&[handle, 0]]),
    };
    Call {
        destroys: Some((kind, handle)),
        ..call
    }
}
