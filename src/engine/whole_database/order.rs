//! The order in which a database's tables load: each after those that it points at, as far as
//! circles allow.

/// `parents` has, for each table, the positions of those that it points at.
pub(super) fn parents_first(parents: &[Vec<usize>]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut is_seen = vec![false; parents.len()];
    for first in 0..parents.len() {
        if std::mem::replace(&mut is_seen[first], true) {
            continue;
        }
        let mut path = vec![(first, parents[first].iter())];
        while let Some((table, unvisited)) = path.last_mut() {
            match unvisited.find(|parent| !is_seen[**parent]) {
                Some(&parent) => {
                    is_seen[parent] = true;
                    path.push((parent, parents[parent].iter()));
                }
                None => {
                    order.push(*table);
                    path.pop();
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parents_come_first_and_a_circle_is_cut_once() {
        let parents = [vec![2, 0], vec![], vec![3, 1], vec![2]];

        assert_eq!(parents_first(&parents), [3, 1, 2, 0]);
    }
}
