// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A hash table from queue numbers to values, in a slice that the caller allocates.
//!
//! It probes linearly, so keep at least half of the slots free.

/// A number with its value, or a free place.
pub type Slot<T> = Option<(u32, T)>;

/// 2^32 divided by the golden ratio, which spreads any run of numbers evenly.
const SPREAD: u32 = 0x9e37_79b9;

#[inline(always)]
fn home(number: u32, slots: usize) -> usize {
    // CAST: The product's upper half is less than `slots`.
    (u64::from(number.wrapping_mul(SPREAD)).wrapping_mul(slots as u64) >> 32) as usize
}

/// The place of `number`, or else the free one where it belongs.
fn place<T>(slots: &[Slot<T>], number: u32) -> Option<usize> {
    let home = home(number, slots.len());
    let fits = |&index: &usize| {
        slots
            .get(index)
            .is_some_and(|slot| slot.as_ref().is_none_or(|(own, _)| *own == number))
    };
    (home..slots.len()).chain(0..home).find(fits)
}

/// Tells the compiler that the first place is usually right.
#[cold]
#[inline(always)]
fn collided() {}

/// The value of `number`.
#[inline(always)]
pub fn get<T>(slots: &mut [Slot<T>], number: u32) -> Option<&mut T> {
    let index = index_of(slots, number)?;
    slots.get_mut(index)?.as_mut().map(|(_, value)| value)
}

/// The same through a shared reference.
#[inline(always)]
pub fn find<T>(slots: &[Slot<T>], number: u32) -> Option<&T> {
    slots
        .get(index_of(slots, number)?)?
        .as_ref()
        .map(|(_, value)| value)
}

#[inline(always)]
fn index_of<T>(slots: &[Slot<T>], number: u32) -> Option<usize> {
    let home = home(number, slots.len());
    let mut index = home;
    loop {
        if slots.get(index)?.as_ref()?.0 == number {
            return Some(index);
        }
        collided();
        index = index.wrapping_add(1);
        if index == slots.len() {
            index = 0;
        }
        if index == home {
            return None;
        }
    }
}

/// Adds `value`, or hands it back if `number` has one or no slot is free.
pub fn insert<T>(slots: &mut [Slot<T>], number: u32, value: T) -> Result<(), T> {
    match place(slots, number).and_then(|index| slots.get_mut(index)) {
        Some(slot @ None) => {
            *slot = Some((number, value));
            Ok(())
        }
        _ => Err(value),
    }
}

/// Takes the value of `number` out.
pub fn remove<T>(slots: &mut [Slot<T>], number: u32) -> Option<T> {
    let index = place(slots, number)?;
    let (_, value) = slots.get_mut(index)?.take()?;
    // Those that were pushed past this place could no longer be found.
    for next in (index + 1..slots.len()).chain(0..index) {
        let Some((number, value)) = slots.get_mut(next).and_then(Option::take) else {
            break;
        };
        // It has just freed a slot.
        let _ = insert(slots, number, value);
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_numbers_needs_no_probing() {
        let mut slots = [None; 64];
        for number in 1000..1024 {
            assert_eq!(insert(&mut slots, number, ()), Ok(()));
            assert_eq!(index_of(&slots, number), Some(home(number, slots.len())));
        }
    }

    #[test]
    fn agrees_with_an_array_through_any_insertions_and_removals() {
        const NUMBERS: usize = 40;
        let mut random = 1u32;
        for size in [0, 1, 2, 7, 16] {
            let (mut storage, mut model) = ([None; 16], [None; NUMBERS]);
            let slots = &mut storage[..size];
            for value in 0..5000 {
                random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let number = (random >> 8) as usize % NUMBERS;
                if random >> 31 == 0 {
                    assert_eq!(remove(slots, number as u32), model[number].take());
                } else {
                    let fits = model[number].is_none() && model.iter().flatten().count() < size;
                    assert_eq!(insert(slots, number as u32, value).is_ok(), fits);
                    model[number] = model[number].or(fits.then_some(value));
                }
                for (number, value) in (0..).zip(&model) {
                    assert_eq!(get(slots, number).copied(), *value);
                    assert_eq!(find(slots, number).copied(), *value);
                }
            }
        }
    }
}
