//! What a copy of a whole database runs before its tables are created, and after all their rows.

use super::{
    ddl,
    session::{Session, text_at},
    ties::table_at,
};
use crate::{
    error::Result,
    store::{TableWrite, WritePlan},
};

pub(super) async fn create_prerequisites(
    session: &mut dyn Session,
    plan: &WritePlan,
) -> Result<()> {
    let of_changed = |table: &TableWrite| {
        let exact = table.exact().filter(|_| !table.changes.is_empty())?;
        Some(exact.prerequisites.clone())
    };
    let mut lists = Vec::from_iter(plan.tables.iter().filter_map(of_changed));
    lists.dedup();
    for list in &lists {
        for prerequisite in list.iter() {
            if session.query(&prerequisite.exists, &[]).await?.is_empty() {
                run(session, &prerequisite.create).await?;
            }
        }
    }
    Ok(())
}

/// Tables that point at each other cannot be written one after the other. This drops the foreign
/// keys of the table at `at` that point at a later one, and gives the statements that add them again.
pub(super) async fn cut_circles(
    session: &mut dyn Session,
    plan: &WritePlan,
    at: usize,
) -> Result<Vec<String>> {
    let table = &plan.tables[at];
    let sql = session
        .tie_queries()
        .and_then(|queries| queries.reference_definitions);
    let Some(sql) = sql.filter(|_| table.blueprint.is_some() && table.expected.is_some()) else {
        return Ok(Vec::new());
    };
    let asked = [
        table.name.schema.as_deref().unwrap_or_default(),
        &table.name.name,
    ];
    let mut restoring = Vec::new();
    for key in session.query(sql, &asked).await? {
        let parent = table_at(&key, 2);
        if plan.tables[at + 1..]
            .iter()
            .any(|later| later.name == parent)
        {
            let alter = format!("ALTER TABLE {}", ddl::table(&table.name));
            let name = ddl::columns(&[text_at(&key, 0).to_owned()]);
            run(session, &[format!("{alter} DROP CONSTRAINT {name}")]).await?;
            if !table.creates() {
                restoring.push(format!(
                    "{alter} ADD CONSTRAINT {name} {}",
                    text_at(&key, 1)
                ));
            }
        }
    }
    Ok(restoring)
}

/// A table's statements, in three steps. Each step comes once all tables have had the one before.
pub(crate) fn late_statements(table: &TableWrite) -> [Vec<String>; 3] {
    let Some(blueprint) = &table.blueprint else {
        return Default::default();
    };
    let positions = table.exact().map(|exact| exact.positions.clone());
    let positions = positions.unwrap_or_default();
    if !table.creates() {
        return [Vec::new(), Vec::new(), positions];
    }
    if let Some(exact) = table.exact() {
        return [
            exact.after_rows.clone(),
            exact.foreign_keys.clone(),
            positions,
        ];
    }
    let add =
        |constraint: String| format!("ALTER TABLE {} ADD {constraint}", ddl::table(&table.name));
    let key = Some(&blueprint.key).filter(|key| !key.is_empty());
    let key = key.map(|key| format!("PRIMARY KEY ({})", ddl::columns(key)));
    let unique = blueprint.unique.iter();
    let keys = key
        .into_iter()
        .chain(unique.map(|key| format!("UNIQUE ({})", ddl::columns(key))));
    let references = blueprint.references.iter();
    let references = references.map(|to| ddl::foreign_key(to, ddl::table));
    [
        keys.map(add).collect(),
        references.map(add).collect(),
        positions,
    ]
}

pub(super) async fn complete(
    session: &mut dyn Session,
    plan: &WritePlan,
    restored_keys: &[String],
) -> Result<()> {
    let statements = Vec::from_iter(plan.tables.iter().map(late_statements));
    for step in 0..3 {
        for of_table in &statements {
            run(session, &of_table[step]).await?;
        }
    }
    run(session, restored_keys).await
}

async fn run(session: &mut dyn Session, statements: &[String]) -> Result<()> {
    for statement in statements {
        let ran = session.execute(statement, &[]).await;
        ran.map_err(|cause| cause.with_store_kind().within(statement))?;
    }
    Ok(())
}
