//! Carries a change into a TOML document, touching only what differs.

use serde_json::{Map, Value as Json};
use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, TableLike, Value};

/// `document` says `old`, in the operator's own words, and is to say `new`.
pub fn apply(document: &mut DocumentMut, old: &Json, new: &Json) {
    edit_table(document.as_table_mut(), old, new);
    InTreeOrder.visit_document_mut(document);
}

/// Parsed tables remember their line, which would undo a reordering.
struct InTreeOrder;

impl VisitMut for InTreeOrder {
    fn visit_table_mut(&mut self, table: &mut Table) {
        table.set_position(None);
        visit_mut::visit_table_mut(self, table);
    }
}

fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flat_map(Map::iter)
}

fn edit_table(table: &mut dyn TableLike, old: &Json, new: &Json) {
    for (key, _) in entries(old).filter(|(key, _)| new.get(key).is_none()) {
        table.remove(key);
    }
    for (key, wanted) in entries(new).filter(|&(key, wanted)| old[key] != *wanted) {
        match (table.get_mut(key), &old[key], wanted) {
            (Some(Item::ArrayOfTables(tables)), Json::Array(old), Json::Array(new)) => {
                edit_list(tables, old, new)
            }
            (Some(item), old, Json::Object(_)) if item.is_table_like() => {
                edit_table(item.as_table_like_mut().expect("checked by the guard"), old, wanted);
            }
            (Some(Item::Value(value)), ..) => {
                let comments = value.decor().clone();
                *value = inline(wanted);
                *value.decor_mut() = comments;
            }
            _ => drop(table.insert(key, item(wanted))),
        }
    }
}

type Likeness<'a> = &'a dyn Fn(&Json, &Json) -> bool;

/// Each new entry takes the table, and so the comments, of the old entry that is most like it.
fn edit_list(tables: &mut ArrayOfTables, old: &[Json], new: &[Json]) {
    let same_at = |key| move |a: &Json, b: &Json| a.get(key).is_some_and(|value| *value == b[key]);
    let likenesses: [Likeness; 6] = [
        &Json::eq,
        &same_at("peer_key"),
        &same_at("name"),
        &same_at("remote"),
        &same_at("local"),
        &|_, _| old.len() == new.len(),
    ];
    let mut origins = vec![None; new.len()];
    for alike in likenesses {
        for (position, entry) in new.iter().enumerate() {
            let free = |&index: &usize| !origins.contains(&Some(index)) && alike(&old[index], entry);
            origins[position] = origins[position].or_else(|| (0..old.len()).find(free));
        }
    }
    let table_for =
        |(entry, origin): (&Json, Option<usize>)| match origin.zip(origin.and_then(|at| tables.get(at))) {
            Some((index, table)) => {
                let mut table = table.clone();
                edit_table(&mut table, &old[index], entry);
                table
            }
            None => new_table(entry),
        };
    *tables = new.iter().zip(origins).map(table_for).collect();
}

fn new_table(json: &Json) -> Table {
    entries(json).map(|(key, value)| (key, item(value))).collect()
}

fn item(json: &Json) -> Item {
    match json {
        Json::Object(_) => Item::Table(new_table(json)),
        Json::Array(list) if list.iter().any(Json::is_object) => {
            Item::ArrayOfTables(list.iter().map(new_table).collect())
        }
        _ => Item::Value(inline(json)),
    }
}

fn inline(json: &Json) -> Value {
    match json {
        Json::Bool(value) => (*value).into(),
        Json::String(text) => text.into(),
        Json::Array(list) => list.iter().map(inline).collect(),
        Json::Object(map) => map.iter().map(|(key, value)| (key, inline(value))).collect(),
        Json::Number(_) | Json::Null => json.as_i64().expect("a config has no null and no fraction").into(),
    }
}
