// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data of a burst, which may stay in the sender's memory until the receiver copies it.

use std::fmt;

use crate::buffer::Buffer;

#[derive(Clone)]
pub enum Payload {
    Bytes(Vec<u8>),
    Memory(Buffer),
}

impl Default for Payload {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Payload {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Memory(buffer) => buffer.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn copy_to(&self, target: &Buffer, offset: usize) {
        match self {
            Self::Bytes(bytes) => {
                // The last byte goes last, because programs poll on it.
                let (body, last) = bytes.split_at(bytes.len().saturating_sub(1));
                target.write(offset, body);
                target.write(offset + body.len(), last);
            }
            Self::Memory(buffer) => buffer.copy_to(target, offset),
        }
    }

    /// Adds at most `length` bytes to `target`, from `offset` on.
    pub fn append_to(&self, target: &mut Vec<u8>, offset: usize, length: usize) {
        let length = length.min(self.len().saturating_sub(offset));
        match self {
            Self::Bytes(bytes) => target.extend(bytes.iter().skip(offset).take(length)),
            Self::Memory(buffer) => {
                let start = target.len();
                target.resize(start + length, 0);
                buffer.read(offset, &mut target[start..]);
            }
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Memory(buffer) => buffer.to_vec(),
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
