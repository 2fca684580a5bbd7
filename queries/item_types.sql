-- The items with their device and types, which cost two joins and so are made on request.

CREATE TEMP VIEW typed_items AS
SELECT
    item.*,
    coalesce(node_device, tracks.device, 'cpu') AS device,
    node_types,
    node_shapes,
    coalesce(item.node, concat_ws('/', item.scope, item.op_type)) AS full_name
FROM all_items AS item
LEFT JOIN tracks USING (rank, track_id)
LEFT JOIN node_items ON node_items.node = item.node;
