// Stand-ins for a warehouse's API.
export interface Order {
  id: string;
  total: number;
}

export async function reserveStock({ id }: Order): Promise<string> {
  return `reservation for ${id}`;
}

export async function releaseStock(reservation: string): Promise<string> {
  return `Released the ${reservation}.`;
}

export async function ship(reservation: string): Promise<string> {
  return `Shipped the ${reservation}.`;
}
