//! Chooses between reading servers one by one and reading pages of the list.

use std::ops::RangeInclusive;

/// What Nova spends, in milliseconds. Only the ratios matter.
const ONE_SERVER: usize = 100;
const PAGE: usize = 115;
const SERVER_IN_A_PAGE: usize = 6;

/// Nova builds a page on one core, so several short ones are done sooner than one long one.
const PAGE_SIZE: usize = 100;

/// A short list is split too, down to where a page is mostly its fixed cost.
const FEWEST_PAGES: usize = 6;
const SHORTEST_PAGE: usize = 10;
/// When one in so many of the servers is joining at once, most of the rest soon will be.
const STORM: usize = 8;

/// All of the list in even pages, if so many are joining that a gap would only be asked for later.
pub fn whole_list(joining: usize, listed: usize) -> Option<Vec<RangeInclusive<usize>>> {
    let size = listed.div_ceil(listed.div_ceil(PAGE_SIZE).max(FEWEST_PAGES)).max(SHORTEST_PAGE);
    let pages = (0..listed).step_by(size).map(|start| start..=(start + size).min(listed) - 1);
    (joining * STORM >= listed.max(PAGE_SIZE)).then(|| pages.collect())
}

/// The stretches of the list that are worth reading as pages, given the positions of the wanted
/// servers in it. Positions outside them are cheaper to read by ID.
pub fn pages(mut wanted: Vec<usize>) -> Vec<RangeInclusive<usize>> {
    wanted.sort_unstable();
    let mut runs: Vec<(RangeInclusive<usize>, usize)> = Vec::new();
    for position in wanted {
        match runs.last_mut() {
            Some((run, count))
                if (position - run.end()) * SERVER_IN_A_PAGE <= PAGE
                    && position - run.start() < PAGE_SIZE =>
            {
                (*run, *count) = (*run.start()..=position, *count + 1);
            }
            _ => runs.push((position..=position, 1)),
        }
    }
    runs.retain(|(run, count)| PAGE + run.clone().count() * SERVER_IN_A_PAGE < count * ONE_SERVER);
    runs.into_iter().map(|(run, _)| run).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn neighbours_share_a_page_and_stragglers_do_not() {
        assert_eq!(pages(vec![500, 3, 0, 12, 900, 901]), [0..=12, 900..=901]);
        assert_eq!(pages((0..250).collect()), [0..=99, 100..=199, 200..=249]);
        assert_eq!(pages(vec![0, 15]), []);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_plan_never_costs_more_than_asking_by_id(wanted in prop::collection::btree_set(0..2000usize, 0..300)) {
            let pages = pages(wanted.iter().copied().collect());
            let by_id = wanted.iter().filter(|position| !pages.iter().any(|page| page.contains(position))).count();
            let listed: usize = pages.iter().map(|page| PAGE + page.clone().count() * SERVER_IN_A_PAGE).sum();
            prop_assert!(listed + by_id * ONE_SERVER <= wanted.len() * ONE_SERVER);
        }
    }

    #[test]
    fn a_storm_leaves_no_gap_and_a_trickle_is_no_storm() {
        assert_eq!(whole_list(20, 25), Some(vec![0..=9, 10..=19, 20..=24]));
        let long = whole_list(200, 750).unwrap();
        assert_eq!((long.len(), long.into_iter().flatten().collect()), (8, (0..750).collect::<Vec<_>>()));
        assert_eq!((whole_list(500, 5000), whole_list(5, 6), whole_list(0, 0)), (None, None, None));
    }
}
