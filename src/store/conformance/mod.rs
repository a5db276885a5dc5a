//! What every store must do. A store runs these checks with one call of [`suite!`].
//!
//! `imports` drives a store through the engine, and `transactions`, `groups`, `changes` and
//! `checkpoints` through its traits.

pub(crate) mod changes;
pub(crate) mod checkpoints;
mod fixture;
pub(crate) mod groups;
pub(crate) mod imports;
mod memory;

pub(crate) mod transactions;

pub(crate) use fixture::{Fixture, service};

/// Makes a module of tests for one store:
/// `suite!(sqlite, Fixture::sqlite(), [changes, savepoints, checkpoints]);`
///
/// The list names the optional groups of checks, and one test makes sure that it matches the
/// store's abilities. An attribute before the name goes on each test, such as `#[ignore = ".."]`
/// for a store that needs a service.
macro_rules! suite {
    ($(#[$attribute:meta])? $name:ident, $fixture:expr, [$($group:ident),*]) => {
        mod $name {
            use super::*;

            $crate::store::conformance::suite!(@all [$(#[$attribute])?] $fixture, [$($group),*]);
        }
    };
    (@all $attribute:tt $fixture:expr, [$($group:ident),*]) => {
        $crate::store::conformance::suite!(@test $attribute the_suite_covers_its_abilities {
            $fixture.connected().await.assert_groups(&[$(stringify!($group)),*])
        });
        $crate::store::conformance::suite!(@checks $attribute $fixture, imports:
            every_logical_type_reads_back,
            append_adds_rows_and_the_columns_that_are_lacking,
            overwrite_replaces_the_rows,
            recreate_replaces_the_columns_or_is_refused,
            a_first_import_that_failed_does_not_count_as_the_table,
            error_and_ignore_leave_an_existing_table,
            upsert_updates_matches_and_keeps_their_other_columns,
            a_stored_key_follows_on_duplicate,
            a_row_that_the_store_refuses_is_found,
            widening_keeps_every_stored_value,
            a_failed_import_undoes_its_rows_its_changes_and_its_key,
            several_tables_commit_together_or_not_at_all,
            racing_imports_of_one_key_store_once,
            racing_imports_that_create_and_change_one_table_all_land);
        $crate::store::conformance::suite!(@checks $attribute $fixture, transactions:
            rows_show_only_after_the_commit,
            a_plan_for_a_table_that_has_changed_is_stale,
            a_key_that_is_held_is_not_committed_again);
        $crate::store::conformance::suite!(@checks $attribute $fixture, groups:
            members_commit_together_with_their_own_receipts_and_keys,
            members_may_have_different_columns,
            a_used_key_names_its_member_and_nothing_is_stored,
            of_two_racing_groups_with_one_key_one_commits,
            a_group_for_a_table_that_has_changed_is_stale,
            a_group_that_assumes_a_wrong_mark_is_stale,
            a_refused_row_leaves_nothing_of_its_group,
            only_what_has_expired_is_forgotten,
            a_lone_import_keeps_its_key_as_long_as_it_says);
        $($crate::store::conformance::suite!(@group $group $attribute $fixture);)*
    };
    (@group changes $attribute:tt $fixture:expr) => {
        $crate::store::conformance::suite!(@checks $attribute $fixture, changes:
            a_delete_removes_its_row_and_no_other,
            changes_to_one_key_apply_in_order,
            an_absent_value_stays_and_a_null_replaces,
            an_abort_undoes_deletes);
        $crate::store::conformance::suite!(@checks $attribute $fixture, groups: members_merge_in_their_order);
    };
    (@group savepoints $attribute:tt $fixture:expr) => {
        $crate::store::conformance::suite!(@checks $attribute $fixture, imports: a_refused_row_does_not_hold_its_key);
        $crate::store::conformance::suite!(@checks $attribute $fixture, transactions: a_rollback_undoes_only_what_follows_its_savepoint);
    };
    (@group checkpoints $attribute:tt $fixture:expr) => {
        $crate::store::conformance::suite!(@checks $attribute $fixture, checkpoints:
            a_checkpoint_commits_with_its_rows_or_not_at_all,
            a_step_from_another_position_stores_nothing,
            of_two_racing_steps_one_commits,
            parts_and_sources_move_apart,
            a_position_comes_back_as_it_was_given);
        $crate::store::conformance::suite!(@checks $attribute $fixture, groups: each_member_moves_its_own_checkpoint);
    };
    (@checks $attribute:tt $fixture:expr, $module:ident: $($check:ident),+) => {
        $($crate::store::conformance::suite!(@test $attribute $check {
            $crate::store::conformance::$module::$check($fixture.connected().await).await
        });)+
    };
    (@test [$(#[$attribute:meta])?] $name:ident $body:block) => {
        #[tokio::test(flavor = "multi_thread")]
        $(#[$attribute])?
        async fn $name() $body
    };
}

pub(crate) use suite;
